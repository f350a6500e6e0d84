"""Which tools and files a viewer's turn may use."""

import os
import re
import sys
from pathlib import Path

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
_MODULES = (".py", ".pyc", ".pth", ".so")
_PROTECTED = re.compile(
    # Version control's internals.
    r"\.(git|hg|svn|jj)"
    # What configures this harness or another.
    r"|\.(dsh|agents|claude|codex)|(agents|claude)(\..+)?\.md|cordis(\..+)?\.ya?ml|\.mcp\.json"
    # Where secrets are kept.
    r"|\.(ssh|aws|gnupg|kube|docker|netrc|npmrc|pypirc|pgpass|git-credentials|htpasswd)|\.env(rc|[.-].*)?"
    r"|\.?(credentials|secrets?)(\.(json|ya?ml|toml|ini|txt))?|id_(rsa|dsa|ecdsa|ed25519).*"
    r"|.*\.(env|pem|key|p12|pfx|jks|keystore|tfstate|tfvars)",
    re.IGNORECASE | re.DOTALL,
)


def tools_of(share: Share) -> list[str]:
    return [*_VIEW_TOOLS, *(WRITES if share.mode == "write" else ()), *(_WEB_TOOLS if share.web else ())]


class Grant:
    def __init__(self, workspace: str) -> None:
        self._root = Path(workspace)
        # Whatever a protected name links to; and the code that does the confining, should it be here.
        linked = [path for path in self._root.iterdir() if _PROTECTED.fullmatch(path.name) and path.is_symlink()]
        own = [Path(__file__).parents[1], Path(sys.prefix)]
        closed = map(Path.resolve, [*linked, *own])
        self._closed = [path for path in closed if path.is_relative_to(self._root)]
        searched = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), *sys.path]
        folders = [(self._root / each).resolve() for each in searched if each]
        self._imported_from = [path for path in folders if path.is_relative_to(self._root)]

    def fault(self, cwd: str, path: object, *, writing: bool = False) -> str | None:
        """Why the path is off limits. It is judged both as it is spelled and by where it leads."""
        if not isinstance(path, str) or "\0" in path or not os.path.isabs(cwd):
            return "that is not a usable path"
        spelled = Path(cwd, path)
        real = Path(os.path.realpath(spelled))
        if not real.is_relative_to(self._root):
            return "that is outside the shared workspace"
        inside = [each.relative_to(self._root) for each in (real, spelled) if each.is_relative_to(self._root)]
        if any(_PROTECTED.fullmatch(part) for each in inside for part in each.parts) or any(
            map(real.is_relative_to, self._closed)
        ):
            return "that file is not part of the share"
        if writing and real.suffix in _MODULES and any(map(real.is_relative_to, self._imported_from)):
            return "the owner's session-sync would run that file"
        return "that is not an ordinary file" if real.exists() and not (real.is_file() or real.is_dir()) else None
