"""Which tools and files a viewer's turn may use."""

import os
import re
import sys
from pathlib import Path

from session_sync.git.gitignore import Checkout
from session_sync.share.authority import Share

PATH_ARGUMENTS = {
    "read": "file_path",
    "read_image": "file_path",
    "edit": "file_path",
    "write": "file_path",
    "glob": "path",
    "grep": "path",
}
SEARCHES = ("glob", "grep")
WRITES = ("edit", "write")
_VIEW_TOOLS = ("read", "read_image", "glob", "grep", "todo_write")
_WEB_TOOLS = ("web_search", "web_fetch")
_MODULES = (".py", ".pyc", ".so")
_PROTECTED = re.compile(
    # Version control's internals.
    r"(\.(git|hg|svn|jj)"
    # What configures this harness or another.
    r"|\.(dsh|agents|claude|codex)|(agents|claude)(\..+)?\.md|cordis(\..+)?\.ya?ml|\.mcp\.json"
    # Where secrets are kept.
    r"|\.(ssh|aws|azure|gnupg|kube|docker|netrc|npmrc|pypirc|pgpass|git-credentials|htpasswd|my\.cnf|dev\.vars)"
    r"|\.env(rc|[._-].*)?|kubeconfig|id_(rsa|dsa|ecdsa|ed25519).*"
    r"|\.?(credentials|secrets?)((\..+)?\.(json|ya?ml|toml|ini|txt))?"
    r"|.*\.(env|pem|key|p12|pfx|jks|keystore|tfstate|tfvars))"
    # And the copies that editors and people make of them.
    r"(~|\.(bak|backup|old|orig|save|swp))*",
    re.IGNORECASE | re.DOTALL,
)
_RUNS_BY_ITSELF = re.compile(
    # Whatever is hidden: hooks, workflows, and the settings of editors, shells and tools.
    r"\..*"
    # What Python, Node and their installers load unasked.
    r"|.*\.(pth|pyc)|(site|user)customize(\..*)?|conftest\.py|setup\.py|pyvenv\.cfg|__pycache__|(site|dist)-packages"
    r"|node_modules|package\.json"
    # What an editor runs on opening the folder.
    r"|.*\.code-workspace|build\.rs|.*\.config\.[cm]?[jt]s|(build|settings)\.gradle(\.kts)?|mise(\..+)?\.toml"
    # What a commit or a push sets off. A folder with a HEAD is a repository to git, whose settings name programs.
    r"|lefthook.*\.(ya?ml|toml|json)|jenkinsfile|(azure|bitbucket)-pipelines\.ya?ml|appveyor\.ya?ml|head",
    re.IGNORECASE | re.DOTALL,
)


def tools_of(share: Share) -> list[str]:
    return [*_VIEW_TOOLS, *(WRITES if share.mode == "write" else ()), *(_WEB_TOOLS if share.web else ())]


def is_private_place(workspace: Path) -> bool:
    """Whether the folder itself is one that a grant would close, or holds the user's own settings."""
    home = Path.home().resolve()
    in_home = workspace.relative_to(home).parts if workspace.is_relative_to(home) else ("",)
    if home.is_relative_to(workspace) or in_home[0].startswith(".") or in_home[0] == "Library":
        return True
    is_the_systems = workspace.parts[1] in ("etc", "proc", "sys") or workspace.parts[1:3] == ("private", "etc")
    return is_the_systems or any(map(_PROTECTED.fullmatch, workspace.parts)) or Checkout(workspace).ignores(workspace)


class Grant:
    def __init__(self, workspace: str) -> None:
        self._root = Path(workspace)
        # Whatever a protected name links to; and the code that does the confining, should it be here.
        linked = [path for path in self._root.iterdir() if _PROTECTED.fullmatch(path.name) and path.is_symlink()]
        own = [Path(__file__).parents[2], Path(sys.prefix)]
        closed = map(Path.resolve, [*linked, *own])
        self._closed = [path for path in closed if path.is_relative_to(self._root)]
        self._checkout = Checkout(self._root)

    def fault(self, cwd: str, path: object, *, writing: bool = False) -> str | None:
        """Why the path is off limits. It is judged both as it is spelled and by where it leads."""
        if not isinstance(path, str) or "\0" in path or not os.path.isabs(cwd):
            return "that is not a usable path"
        spelled = Path(cwd, path)
        real = Path(os.path.realpath(spelled))
        if not real.is_relative_to(self._root):
            return "that is outside the shared workspace"
        inside = [each.relative_to(self._root) for each in (real, spelled) if each.is_relative_to(self._root)]
        parts = [part for each in inside for part in each.parts if part != ".."]
        is_ignored = any(map(self._checkout.ignores, {real, Path(os.path.normpath(spelled))}))
        if is_ignored or any(map(_PROTECTED.fullmatch, parts)) or any(map(real.is_relative_to, self._closed)):
            return "that file is not part of the share"
        if writing and (any(map(_RUNS_BY_ITSELF.fullmatch, parts)) or self._is_run_from(real)):
            return "that file is hidden, or could run on the owner's machine by itself"
        return "that is not an ordinary file" if real.exists() and not (real.is_file() or real.is_dir()) else None

    def _is_run_from(self, real: Path) -> bool:
        def inside(folders: list[str]) -> list[Path]:
            resolved = [(self._root / each).resolve() for each in folders if each]
            return [path for path in resolved if path.is_relative_to(self._root)]

        imported = inside([*os.environ.get("PYTHONPATH", "").split(os.pathsep), *sys.path])
        hooks = self._checkout.hook_folders(real)
        hidden = [path for path in self._root.iterdir() if path.name.startswith(".")]
        scripts = [script for folder in hooks for script in folder.glob("*")]
        linked = inside([str(path) for path in [*hooks, *filter(Path.is_symlink, [*scripts, *hidden])]])
        return (
            (real.suffix in _MODULES and any(map(real.is_relative_to, imported)))
            or real.parent in inside(os.get_exec_path())
            or any(map(real.is_relative_to, linked))
            or any((folder / "pyvenv.cfg").exists() for folder in real.parents if folder.is_relative_to(self._root))
        )
