"""This module turns session ids and folders into file names as the harness does. The repository escapes names alike."""

import re

_LONGEST_PROJECT_KEY = 251
_LONGEST_ESCAPED_ID = 200


def escape(text: str) -> str:
    """Return `text` as a safe file name, with each unsafe UTF-16 code unit written as `~` and four hex digits."""
    if text in (".", ".."):
        return "~002E" * len(text)
    return re.sub(r"[^A-Za-z0-9._-]+", _escape_units, text)


def unescape(name: str) -> str:
    """Return the text that `escape` turned into this file name."""
    if "~" not in name:
        return name
    units = re.sub(r"~([0-9A-F]{4})", lambda match: chr(int(match[1], 16)), name)
    # A character such as an emoji was escaped as two UTF-16 code units. This round trip joins them again.
    return units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def project_key(cwd: str) -> str:
    """Return the name of the folder in which the harness keeps the sessions whose working directory is `cwd`.

    The name copies the harness's own rule. For example, `/home/me/app` gives `--home-me-app--`.
    """
    dashed = re.sub(r"[/\\:]+", "-", cwd)
    key = re.sub(r"[^A-Za-z0-9._-]+", _escape_units, dashed).lstrip("-") or "root"
    return f"--{key[:_LONGEST_PROJECT_KEY]}--"


def is_usable_id(session_id: str) -> bool:
    """Return whether the id is not empty and, with the suffixes that the repository adds, fits in a file name."""
    return 0 < len(escape(session_id)) <= _LONGEST_ESCAPED_ID


def _escape_units(match: re.Match[str]) -> str:
    """Return the matched characters as `~XXXX` escapes, one for each UTF-16 code unit."""
    return "~" + match[0].encode("utf-16-be", "surrogatepass").hex("~", 2).upper()
