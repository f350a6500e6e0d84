"""How the harness turns ids and folders into file names. The repository escapes names the same way."""

import re

_LONGEST_PROJECT_KEY = 251
_LONGEST_ESCAPED_ID = 200


def escape(text: str) -> str:
    if text in (".", ".."):
        return "~002E" * len(text)
    return re.sub(r"[^A-Za-z0-9._-]+", _escape_units, text)


def unescape(name: str) -> str:
    if "~" not in name:
        return name
    units = re.sub(r"~([0-9A-F]{4})", lambda match: chr(int(match[1], 16)), name)
    return units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def project_key(cwd: str) -> str:
    key = re.sub(r"[^A-Za-z0-9._-]+", _escape_units, re.sub(r"[/\\:]+", "-", cwd)).lstrip("-")
    return f"--{(key or 'root')[:_LONGEST_PROJECT_KEY]}--"


def is_usable_id(session_id: str) -> bool:
    """Whether the id, with the suffixes that the repository adds, fits in a file name."""
    return 0 < len(escape(session_id)) <= _LONGEST_ESCAPED_ID


def _escape_units(match: re.Match[str]) -> str:
    return "~" + match[0].encode("utf-16-be", "surrogatepass").hex("~", 2).upper()
