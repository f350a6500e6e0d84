"""Works out where this copy of session-sync was installed from, and by which installer."""

import json
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from session_sync.i18n.commands import Command, other_command

_PACKAGE = "session-sync"


def reinstall_command(extra: str) -> Command:
    """Return the command that installs session-sync again with an extra, from the same source and in the same place."""
    return other_command(*_installer(), *_requirement(extra))


def _installer() -> list[str]:
    """Return the start of the command that installs into this Python environment."""
    # pipx and `uv tool` each leave a file in the environments that they manage.
    if Path(sys.prefix, "pipx_metadata.json").exists():
        return ["pipx", "install", "--force"]
    if Path(sys.prefix, "uv-receipt.toml").exists():
        return ["uv", "tool", "install", "--force"]
    # An environment that uv has made has no pip.
    if _recorded("INSTALLER").strip() == "uv":
        return ["uv", "pip", "install", "--python", sys.executable]
    return [sys.executable, "-m", "pip", "install"]


def _requirement(extra: str) -> list[str]:
    """Return the installer's arguments that name the source. If none was recorded, the user has to fill in the URL."""
    url = "git+URL"
    with suppress(ValueError, KeyError):
        source = json.loads(_recorded("direct_url.json"))  # PEP 610 defines this file.
        if source.get("dir_info", {}).get("editable"):
            return ["--editable", f"{url2pathname(urlsplit(source['url']).path)}[{extra}]"]
        url = source["url"]
        if repository := source.get("vcs_info"):
            url = f"{repository['vcs']}+{url}"
            if revision := repository.get("requested_revision"):
                url += f"@{revision}"
        if subdirectory := source.get("subdirectory"):
            url += f"#subdirectory={subdirectory}"
    return [f"{_PACKAGE}[{extra}] @ {url}"]


def _recorded(file_name: str) -> str:
    """Return the text of a file that the installer has left in the package's metadata, or "" if there is none."""
    try:
        return metadata.distribution(_PACKAGE).read_text(file_name) or ""
    except metadata.PackageNotFoundError:
        return ""
