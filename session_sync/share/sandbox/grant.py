"""Decides which tools and files a viewer's turn may use."""

import os
import re
import sys
from pathlib import Path

from session_sync.git.gitignore import Checkout
from session_sync.i18n.messages import Text, tr
from session_sync.security.credential_files import BACKUP_SUFFIXES, CREDENTIAL_NAMES
from session_sync.share.authority import Share

PATH_ARGUMENTS = {
    "read": "file_path",
    "read_image": "file_path",
    "edit": "file_path",
    "write": "file_path",
    "glob": "path",
    "grep": "path",
}
"""The name of the argument that holds the path, for each tool that takes one."""
SEARCHES = ("glob", "grep")
WRITES = ("edit", "write")
_VIEW_TOOLS = ("read", "read_image", "glob", "grep", "todo_write")
_WEB_TOOLS = ("web_search", "web_fetch")
_PYTHON_MODULE_SUFFIXES = (".py", ".pyc", ".so")
_PROTECTED = re.compile(
    # These are version control's internals.
    r"(\.(git|hg|svn|jj)"
    # These configure this harness or another.
    r"|\.(dsh|agents|claude|codex)|(agents|claude)(\..+)?\.md|cordis(\..+)?\.ya?ml|\.mcp\.json"
    rf"|{CREDENTIAL_NAMES}){BACKUP_SUFFIXES}",
    re.IGNORECASE | re.DOTALL,
)
_RUNS_BY_ITSELF = re.compile(
    # Hidden names cover hooks, workflows, and the settings of editors, shells and tools.
    r"\..*"
    # Python, Node and their installers load these unasked.
    r"|.*\.(pth|pyc)|(site|user)customize(\..*)?|conftest\.py|setup\.py|pyvenv\.cfg|__pycache__|(site|dist)-packages"
    r"|node_modules|package\.json"
    # An editor runs these on opening the folder.
    r"|.*\.code-workspace|build\.rs|.*\.config\.[cm]?[jt]s|(build|settings)\.gradle(\.kts)?|mise(\..+)?\.toml"
    # A commit or a push runs these. A folder with a HEAD is a repository to git, whose settings name programs.
    r"|lefthook.*\.(ya?ml|toml|json)|jenkinsfile|(azure|bitbucket)-pipelines\.ya?ml|appveyor\.ya?ml|head",
    re.IGNORECASE | re.DOTALL,
)


def tools_of(share: Share) -> list[str]:
    """List the tools that viewers' turns may call under the share's terms."""
    tools = list(_VIEW_TOOLS)
    if share.mode == "write":
        tools += WRITES
    # The term `web` lets viewers' turns search the web and fetch pages.
    if share.web:
        tools += _WEB_TOOLS
    return tools


def is_private_folder(workspace: Path) -> bool:
    """Tell whether the folder is too private for a viewer's turn to work in.

    That holds for the user's home folder and its parents, folders of user or system settings, paths with a protected
    name such as `.ssh`, and folders that git ignores.
    """
    home = Path.home().resolve()
    if home.is_relative_to(workspace):
        return True
    if workspace.is_relative_to(home):
        top_folder = workspace.relative_to(home).parts[0]
        # Programs keep their settings in the home's hidden folders and, on macOS, in Library.
        if top_folder.startswith(".") or top_folder == "Library":
            return True
    # `parts[1]` is the first folder below the root. On macOS, /etc is a link to /private/etc.
    is_system_folder = workspace.parts[1] in ("etc", "proc", "sys") or workspace.parts[1:3] == ("private", "etc")
    return is_system_folder or any(map(_PROTECTED.fullmatch, workspace.parts)) or Checkout(workspace).ignores(workspace)


class Grant:
    """The files of one workspace that a viewer's turn may read and write."""

    def __init__(self, workspace: str) -> None:
        """Work out which paths inside the workspace are forbidden although their names look harmless."""
        self._root = Path(workspace)
        # A protected name, such as .env, may be a symbolic link to a file with a harmless name. That file is forbidden
        # too. So are session-sync's own code and its Python environment, if they lie in the workspace.
        protected_links = [
            path for path in self._root.iterdir() if _PROTECTED.fullmatch(path.name) and path.is_symlink()
        ]
        own_code = [Path(__file__).parents[2], Path(sys.prefix)]
        forbidden = map(Path.resolve, [*protected_links, *own_code])
        self._forbidden_paths = [path for path in forbidden if path.is_relative_to(self._root)]
        self._checkout = Checkout(self._root)

    def refusal(self, cwd: str, path: object, *, writing: bool = False) -> Text | None:
        """Return why a tool may not use the path, or None if it may.

        The path is judged both as it was given and by where its links lead.

        `writing` means that the tool would change the file, for which stricter rules apply.
        """
        if not isinstance(path, str) or "\0" in path or not os.path.isabs(cwd):
            return tr("that is not a usable path")
        given = Path(cwd, path)
        real = Path(os.path.realpath(given))
        if not real.is_relative_to(self._root):
            return tr("that is outside the shared workspace")
        names = [*self._names_below_root(real), *self._names_below_root(given)]
        # A file that git ignores, or that has a protected name such as `.env`, may hold secrets.
        is_ignored = any(map(self._checkout.ignores, {real, Path(os.path.normpath(given))}))
        if is_ignored or any(map(_PROTECTED.fullmatch, names)) or any(map(real.is_relative_to, self._forbidden_paths)):
            return tr("that file is not part of the share")
        # `_RUNS_BY_ITSELF` matches hidden files, and files that the owner's tools run without being asked.
        if writing and (any(map(_RUNS_BY_ITSELF.fullmatch, names)) or self._could_be_executed(real)):
            return tr("that file is hidden, or could run on the owner's machine by itself")
        # A pipe or a device could block the turn, or reach something outside the workspace.
        if real.exists() and not (real.is_file() or real.is_dir()):
            return tr("that is not an ordinary file")
        return None

    def _names_below_root(self, path: Path) -> list[str]:
        """List the folder and file names in the path below the workspace. A path that lies elsewhere has none."""
        if not path.is_relative_to(self._root):
            return []
        return [name for name in path.relative_to(self._root).parts if name != ".."]

    def _could_be_executed(self, real: Path) -> bool:
        """Tell whether the owner's own programs could run the file at the resolved path `real`, given where it lies.

        A viewer who wrote such a file could run code outside the confined turn. These files count: a module on Python's
        import path, a file in a folder on PATH, a git hook, the target of a hook or hidden file that is a symbolic
        link, and anything in a virtual environment.
        """

        def in_workspace(folders: list[str]) -> list[Path]:
            """Resolve the paths, and keep those that lie in the workspace."""
            resolved = [(self._root / folder).resolve() for folder in folders if folder]
            return [path for path in resolved if path.is_relative_to(self._root)]

        import_folders = in_workspace([*os.environ.get("PYTHONPATH", "").split(os.pathsep), *sys.path])
        hook_folders = self._checkout.hook_folders(real)
        hidden = [path for path in self._root.iterdir() if path.name.startswith(".")]
        hook_scripts = [script for folder in hook_folders for script in folder.glob("*")]
        links = [path for path in [*hook_scripts, *hidden] if path.is_symlink()]
        hook_and_link_targets = in_workspace([str(path) for path in [*hook_folders, *links]])
        return (
            (real.suffix in _PYTHON_MODULE_SUFFIXES and any(map(real.is_relative_to, import_folders)))
            or real.parent in in_workspace(os.get_exec_path())
            or any(map(real.is_relative_to, hook_and_link_targets))
            or any((folder / "pyvenv.cfg").exists() for folder in real.parents if folder.is_relative_to(self._root))
        )
