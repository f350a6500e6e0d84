"""Sets up `.venv` in the checkout, so that the scripts here need nothing but Python."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


def prepare(extra=""):
    """Install the project with that extra, unless that was done already. Returns the folder of programs."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("session-sync needs Python 3.11 or newer.")
    folder = CHECKOUT / ".venv"
    programs = folder / ("Scripts" if os.name == "nt" else "bin")
    wanted = (CHECKOUT / "pyproject.toml").read_text("utf-8") + str(CHECKOUT)
    done = folder / f"installed-{extra or 'base'}"
    if not (done.exists() and done.read_text("utf-8") == wanted):
        print(f"Installing into {folder} ...", flush=True)
        if not shutil.which("pip", path=programs):
            venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        project = f".[{extra}]" if extra else "."
        install = [
            programs / "python",
            "-m",
            "pip",
            "install",
            "--quiet",
            "--disable-pip-version-check",
            "--editable",
            project,
        ]
        if subprocess.run(install, cwd=CHECKOUT).returncode:
            sys.exit("The installation failed; pip has said why above.")
        done.write_text(wanted, "utf-8")
    return programs


def run_module(extra, *arguments):
    python = prepare(extra) / "python"
    sys.exit(subprocess.run([python, "-m", *arguments], cwd=CHECKOUT).returncode)
