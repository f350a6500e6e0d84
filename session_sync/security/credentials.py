"""Finds credentials that have a recognisable shape, without ever keeping their value."""

import hashlib
import re
from collections.abc import Iterator
from functools import cache

import stringzilla
from msgspec import Struct


class Credential(Struct, frozen=True):
    kind: str
    hint: str
    """The public prefix that gave it away."""
    fingerprint: str

    @property
    def described(self) -> str:
        return f"{self.kind} ({self.hint}…)"


_LOGIN = (
    rb"(?P<user>[\w.%+@\x80-\xff-]{0,64}):"
    # People do not escape what they put in, but a port and a path before an @ are no password.
    rb"(?!\d+[/?#])(?P<secret>[^\s\"'`\\/<>{}\[\]|]{6,255})@(?P<host>[\w.-]+|\[)"
)
# What it is, the literals that start it, and the secret that follows them.
_SHAPES: list[tuple[str, str, bytes]] = [
    ("a GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_", rb"[A-Za-z0-9]{36,255}"),
    ("a GitHub token", "github_pat_", rb"\w{60,255}"),
    ("a GitLab token", "glpat-", rb"[\w-]{20,255}"),
    ("an AWS access key", "AKIA ASIA", rb"[A-Z0-9]{16}(?![A-Za-z0-9+/])"),
    ("an Alibaba Cloud access key", "LTAI", rb"[A-Za-z0-9]{16,20}(?![A-Za-z0-9+/])"),
    ("a Tencent Cloud secret id", "AKID", rb"[A-Za-z0-9]{32}(?![A-Za-z0-9+/])"),
    ("a Google API key", "AIza", rb"[\w-]{35}(?![\w+/-])"),
    ("a model provider's API key", "sk-", rb"(?:(?:ant|proj|svcacct|or)-[\w-]{40,255}|[A-Za-z0-9]{32,255})"),
    ("a Stripe key", "sk_live_ rk_live_", rb"[A-Za-z0-9]{20,255}"),
    ("a Slack token", "xoxb- xoxp- xapp-", rb"\d[A-Za-z0-9-]{24,255}"),
    ("a Slack webhook", "hooks.slack.com/services/", rb"T\w{8,12}/B\w{8,12}/\w{24}"),
    ("an npm token", "npm_", rb"[A-Za-z0-9]{36}\b"),
    ("a PyPI token", "pypi-AgE", rb"[\w-]{50,255}"),
    ("a Hugging Face token", "hf_", rb"[A-Za-z0-9]{34}\b"),
    ("a session-sync key", "ssk1- ssf1-", rb"[a-z2-7]{8}(?:-[a-z2-7]{8}){4}"),
    ("an age key", "AGE-SECRET-KEY-1", rb"[A-Z0-9]{58}"),
    (
        "a private key",
        "-----BEGIN",
        # Tools that number lines, and the headers of an encrypted key, stand before the body.
        # All of the body counts, because keys of one kind begin alike.
        rb' [A-Z ]{0,12}PRIVATE KEY(?: BLOCK)?-----[^~]{0,120}?'
        rb'(?P<secret>[A-Za-z0-9+/]{60}(?:(?!-----END)[^"]){0,8000})',
    ),
    ("a password in a URL", "://", _LOGIN),
]  # fmt: skip
_BY_PREFIX = [(prefix.encode(), kind, secret) for kind, prefixes, secret in _SHAPES for prefix in prefixes.split()]
_INSIDE_A_WORD = rb"[A-Za-z0-9]\Z"
# Rows are JSON, so a line break before a token ends in a letter. Colour codes do as well.
_ESCAPE = rb"(?:\\[nrtbf]|\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}|\[[0-9;:?]*[A-Za-z]|\(B|%(?:25)?[0-9A-Fa-f]{2})\Z"
# Its lines, whatever quotes or numbers stand between them, and nothing after them.
_WHOLE_KEY = (
    rb"(?s)-----BEGIN.{0,200}?[A-Za-z0-9+/]{60,}+(?:.{1,40}?[A-Za-z0-9+/]{40,}+)*+(?:.{0,120}?-----END[A-Z ]*-----)?"
)
_LONGEST_ESCAPE = 48
_COLOUR = rb"(?:\\u001[bB]|\x1b)(?:\[[0-9;:?]*[A-Za-z]|\(B)"
_PLACEHOLDER = rb"(?i)example|x{6}|your|dummy|placeholder|redacted|changeme|password|123456789|abcdefgh"
_PLACEHOLDER_PASSWORD = (
    rb"(?i)(?:my|the|a|some|db|user|proxy|api|access|auth|oauth|test|top|super|personal|[_-])*"
    rb"(?:pass(?:word|wd)?|pwd|secret|token|key|credentials?)(?:[_-]?(?:1|12|123|1234|here))?\Z"
    rb"|.*(?:example|xxx|your|dummy|placeholder|redacted|changeme|\*\*\*|\.\.\.|%s|%\(|x-oauth)"
    # A variable, in a shell, a batch file or a template.
    rb"|\$(?:[a-z_]+\d?\Z|\(|env:)|%\w+%\Z|(?-i:[A-Z]+(?:_[A-Z]+)+\Z)"
)
_PLACEHOLDER_HOST = rb"(?i)(?:(?:.*\.)?example(?:\.\w+)?|.*\.(?:test|invalid)|(?:my|some)?host(?:name)?(?:\.com)?)\Z"
_FEWEST_DISTINCT_CHARACTERS = 8
_REST_OF_A_TITLE = {b"://": rb"[^\s:/]*:[^\s/]{6,}(?=@|\Z)", b"-----BEGIN": rb"(?s).*PRIVATE KEY.*"}
# Each prefix is looked for in a piece that is small enough to stay in the processor's cache.
_PIECE_BYTES = 128 << 10


def find_credentials(data: bytes) -> list[tuple[int, Credential]]:
    """Each credential in `data`, with the number of its line from 0."""
    found = list(_by_line(data))
    for line, text in _with_hidden_characters(data):
        found += [(line + more, credential) for more, credential in _by_line(_bare(text))]
    found.sort(key=lambda each: each[0])
    return list(dict.fromkeys(found))


def without_credentials(text: str) -> str:
    """For text that is shown in full: each finding is left out, and nothing else."""
    data = text.encode(errors="replace")
    if not find_credentials(data):
        return text
    for _ in range(2):  # With its colour codes, and without.
        pieces, at = [], 0
        for start, end, credential in _spans(data):
            pieces += [data[at:start], f"[left out: {credential.kind}]".encode()] if start >= at else []
            key = _compiled(_WHOLE_KEY).match(data, start)
            at = max(at, key.end() if key else end)
        data = _bare(b"".join([*pieces, data[at:]]))
    return data.decode(errors="replace")


def credentials_in(text: str) -> list[Credential]:
    return [found for _, found in find_credentials(text.encode(errors="replace"))]


def mask_secrets(text: str) -> str:
    """For titles and prompts that we quote: even the start of a credential is left out."""
    data = _bare(text.encode(errors="replace"))
    if not (starts := _prefixes_in(data)):
        return text
    found = {start for start, _, _ in _spans(data)}
    for number, start, end in reversed(starts):
        prefix = _BY_PREFIX[number][0]
        is_suspect = start in found or not (prefix[:1].isalpha() and _continues_a_word(data[:start]))
        if is_suspect and (rest := re.match(_REST_OF_A_TITLE.get(prefix, rb"[\w/-]{8,}"), data[end:])):
            data = data[:end] + "…".encode() + data[end + rest.end() :]
    return data.decode(errors="replace")


def _with_hidden_characters(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The lines, with their numbers, in which something may stand inside a token.

    Tools colour the very word that was searched for, and Windows saves text with a zero in each letter.
    """
    if b"\x1b" in data or b"\0" in data:
        yield 0, data
        return
    line = counted = end = 0
    while (at := data.find(b"\\u00", end)) >= 0:
        end = at + 6
        if data[at + 4 : end] in (b"00", b"1b", b"1B"):
            start, end = data.rfind(b"\n", 0, at) + 1, data.find(b"\n", at) + 1 or len(data)
            line, counted = line + data.count(b"\n", counted, start), start
            yield line, data[start:end]


def _bare(data: bytes) -> bytes:
    return re.sub(_COLOUR, b"", data.replace(b"\0", b"").replace(b"\\u0000", b""))


def _by_line(data: bytes) -> Iterator[tuple[int, Credential]]:
    line = counted = 0
    for start, _, credential in _spans(data):
        line, counted = line + data.count(b"\n", counted, start), start
        yield line, credential


def _spans(data: bytes) -> Iterator[tuple[int, int, Credential]]:
    """Literal prefixes go first: patterns are slow."""
    for number, start, end in _prefixes_in(data):
        prefix, kind, pattern = _BY_PREFIX[number]
        match = _compiled(pattern).match(data, end)
        if not match or (prefix[:1].isalpha() and _continues_a_word(data[max(start - _LONGEST_ESCAPE, 0) : start])):
            continue
        group = "secret" if match.lastgroup else 0
        if not (_is_made_up_login(match) if pattern is _LOGIN else _is_made_up(match[group])):
            fingerprint = hashlib.sha256(prefix + match[group]).hexdigest()[:16]
            yield start, match.end(group), Credential(kind, prefix.decode(), fingerprint)


def _is_made_up(secret: bytes) -> bool:
    return len(set(secret)) < _FEWEST_DISTINCT_CHARACTERS or bool(re.search(_PLACEHOLDER, secret[:64]))


def _is_made_up_login(login: re.Match[bytes]) -> bool:
    password = login["secret"]
    is_random = len(password) >= 12 and re.search(rb"\d", password) and not _is_made_up(password)
    is_stock = password == login["user"] or re.match(_PLACEHOLDER_HOST, login["host"])
    return bool(re.match(_PLACEHOLDER_PASSWORD, password) or len(set(password)) < 3 or (is_stock and not is_random))


def _continues_a_word(before: bytes) -> bool:
    return bool(re.search(_INSIDE_A_WORD, before)) and not re.search(_ESCAPE, before)


@cache
def _compiled(pattern: bytes) -> re.Pattern[bytes]:
    return re.compile(pattern)


def _prefixes_in(data: bytes) -> list[tuple[int, int, int]]:
    """The number of each, with its start and its end."""
    found = []
    for piece in range(0, len(data), _PIECE_BYTES):
        for number, (prefix, _, _) in enumerate(_BY_PREFIX):
            start, limit = piece, piece + _PIECE_BYTES + len(prefix) - 1
            while (start := stringzilla.find(data, prefix, start, limit)) >= 0:
                found.append((number, start, start + len(prefix)))
                start += 1
    return sorted(found, key=lambda each: each[2])
