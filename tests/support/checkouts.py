"""Projects with their own remote, in the kinds of checkout that people have."""

import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.repository import tool

_GIT_SETTINGS = """
[user]
name = Tester
email = tester@localhost
[init]
defaultBranch = main
[maintenance]
auto = false
[protocol "file"]
allow = always
"""
_FIRST_FILES = r"""
mkdir -p src docs
printf 'one\ntwo\n' > src/a.txt
for name in src/b.txt src/c.txt docs/d.txt; do echo "$name" > "$name"; done
echo build/ > .gitignore
"""


@dataclass
class Kind:
    init_options: str = ""
    more_files: str = ""
    clone_options: str = ""
    after_cloning: str = ""
    needs_new_git: bool = False


KINDS = {
    "plain": Kind(),
    "autocrlf": Kind(clone_options="-c core.autocrlf=true"),
    "eol attribute": Kind(more_files="echo '*.txt text eol=crlf' > src/.gitattributes"),
    "utf-16": Kind(
        more_files="echo '*.ps1 working-tree-encoding=UTF-16' > .gitattributes; echo hi | iconv -t UTF-16 > x.ps1"
    ),
    "submodule": Kind(
        more_files='git init -q ../lib; git -C ../lib commit -qm lib --allow-empty; git submodule -q add "$PWD/../lib"'
    ),
    "sparse index": Kind(after_cloning="git sparse-checkout set --sparse-index src"),
    "many files": Kind(clone_options="-c feature.manyFiles=true"),
    "split index": Kind(clone_options="-c core.splitIndex=true"),
    "skip-worktree": Kind(after_cloning='git update-index --skip-worktree src/c.txt; echo "$PWD" >> src/c.txt'),
    "blobless": Kind(more_files="git config uploadpack.allowFilter true", clone_options="--filter=blob:none"),
    "shallow": Kind(clone_options="--depth 1"),
    "reftable": Kind(clone_options="--ref-format=reftable", needs_new_git=True),
    "sha256": Kind(init_options="--object-format=sha256"),
}


class Checkout:
    """A folder on a computer, in which a test types what a user would."""

    def __init__(self, computer, folder=None):
        self.computer = computer
        self.folder = Path(folder or computer.project)
        (computer.root / ".gitconfig").write_text(_GIT_SETTINGS)

    def __truediv__(self, name):
        return self.folder / name

    def sh(self, script, check=True):
        # The turns in the tests' logs ended an hour ago. By git's reflog, a script has run before them.
        environment = self.computer.environment | {"GIT_COMMITTER_DATE": f"{int(time.time()) - 7200} +0000"}
        done = subprocess.run(["sh", "-ec", script], cwd=self.folder, env=environment, capture_output=True, text=True)
        assert not (check and done.returncode), f"{script}\n{done.stderr}"
        return done.stdout

    @property
    def state(self):
        """The branch, the commit, and the staged, unstaged and untracked changes, whatever the line endings."""
        return self.sh("""
            git branch --show-current; git rev-parse HEAD; git status --porcelain -uall; git diff --cached; git diff
            cd "$(git rev-parse --show-toplevel)"
            git -c core.quotePath=false ls-files --others --exclude-standard | while read -r name; do
                readlink "$name" || tr -d '\\r' < "$name" | cksum
            done
        """)

    def carry(self):
        return self.computer.run("workspace", "carry", self.folder, "--yes")

    def turn(self, session, script=":"):
        """A turn in which the agent runs a shell command, and the sync that the companion starts after it."""
        self.sh(script)
        self.computer.session(session).turn("go on")
        self.computer.run("hook", "after")

    def take(self, session, *options, code=0):
        return self.computer.run("continue", session.id, "--yes", *options, code=code)

    def before_a_prompt(self, session):
        """What the companion does before a prompt runs."""
        self.computer.run("hook", "before")
        self.computer.run("hook", "files", session.id, "take")

    def clone_anew(self):
        self.sh('url=$(git remote get-url origin); find . -mindepth 1 -delete; git clone -q "$url" .')

    def differences(self, session):
        return " ".join(self.computer.json("status", session.id, code=None)["sessions"][0]["differences"])


def clones(root, *computers, kind="plain"):
    """Make a project's remote under `root`, and clone it into each computer's project folder."""
    kind = KINDS[kind]
    for computer in computers if kind.needs_new_git else ():
        only_git = computer.root / "new-git"
        only_git.mkdir()
        (only_git / "git").symlink_to(tool("git"))
        computer.environment["PATH"] = f"{only_git}{os.pathsep}{computer.environment['PATH']}"
    source = root / "source"
    source.mkdir()
    Checkout(computers[0], source).sh(f"""
        git init -q {kind.init_options}; {_FIRST_FILES}{kind.more_files}
        git add -A; git commit -qm one; git commit -qm two --allow-empty; git config receive.denyCurrentBranch ignore
    """)
    checkouts = [Checkout(computer) for computer in computers]
    for checkout in checkouts:
        checkout.sh(f"git clone -q {kind.clone_options} 'file://{source}' .\n{kind.after_cloning}")
    return checkouts


def notices_in(session):
    """What session-sync has told the model, oldest first."""
    messages = (row["data"] for row in session.rows if row["type"] == "user/message")
    return [each["content"][0]["text"] for each in messages if each["source"]["kind"] != "user"]
