"""Finds credentials that have a recognisable shape, without ever keeping their value."""

import hashlib
import re
from collections.abc import Iterator
from functools import cache

from ahocorasick_rs import BytesAhoCorasick, MatchKind
from msgspec import Struct


class Credential(Struct, frozen=True):
    kind: str
    hint: str
    """The public prefix that gave it away."""
    fingerprint: str

    @property
    def described(self) -> str:
        return f"{self.kind} ({self.hint}…)"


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
    ("an age key", "AGE-SECRET-KEY-1", rb"[A-Z0-9]{58}"),
    (
        "a private key",
        "-----BEGIN",
        # Tools that number lines, and the headers of an encrypted key, stand before the body.
        # All of the body counts, because keys of one kind begin alike.
        rb' [A-Z ]{0,12}PRIVATE KEY(?: BLOCK)?-----[^~]{0,120}?'
        rb'(?P<secret>[A-Za-z0-9+/]{60}(?:(?!-----END)[^"]){0,8000})',
    ),
    ("a password in a URL", "://", rb"[\w.%+-]{0,64}:(?P<secret>[\w.%+!~=-]{12,255})@[\w.-]+"),
]  # fmt: skip
_BY_PREFIX = [(prefix.encode(), kind, secret) for kind, prefixes, secret in _SHAPES for prefix in prefixes.split()]
# Rows are JSON, so a line break before a token ends in a letter. Colour codes do as well.
_INSIDE_A_WORD = rb"[A-Za-z0-9+]\Z"
_ESCAPE = rb"(?:\\[nrt]|\\u[0-9a-fA-F]{4}|\[[0-9;]*m|%[0-9A-F]{2})\Z"
_PLACEHOLDER = rb"(?i)example|x{6}|your|dummy|placeholder|redacted|changeme|password|123456789|abcdefgh"
_FEWEST_DISTINCT_CHARACTERS = 8
_REST_OF_A_TITLE = {b"://": rb"[^\s:/]*:[^\s@/]{8,}", b"-----BEGIN": rb"(?s).*PRIVATE KEY.*"}


def find_credentials(data: bytes) -> Iterator[tuple[int, Credential]]:
    """Each credential in `data`, with its offset. Literal prefixes go first: patterns are slow."""
    for number, start, end in _prefixes().find_matches_as_indexes(data):
        prefix, kind, pattern = _BY_PREFIX[number]
        match = _compiled(pattern).match(data, end)
        if not match or (prefix[:1].isalpha() and _continues_a_word(data[max(start - 12, 0) : start])):
            continue
        secret = match["secret"] if match.lastgroup else match[0]
        if len(set(secret)) < _FEWEST_DISTINCT_CHARACTERS or re.search(_PLACEHOLDER, secret[:64]):
            continue
        if prefix == b"://" and not (re.search(rb"\d", secret) and re.search(rb"[A-Za-z]", secret)):
            continue
        yield start, Credential(kind, prefix.decode(), hashlib.sha256(prefix + secret).hexdigest()[:16])


def credentials_in(text: str) -> list[Credential]:
    return [found for _, found in find_credentials(text.encode(errors="replace"))]


def masked(text: str) -> str:
    """For titles and prompts that we quote: even the start of a credential is left out."""
    data = text.encode(errors="replace")
    if not (starts := _prefixes().find_matches_as_indexes(data)):
        return text
    found = {start for start, _ in find_credentials(data)}
    for number, start, end in reversed(starts):
        prefix = _BY_PREFIX[number][0]
        is_suspect = start in found or not (prefix[:1].isalpha() and _continues_a_word(data[:start]))
        if is_suspect and (rest := re.match(_REST_OF_A_TITLE.get(prefix, rb"[\w/-]{8,}"), data[end:])):
            data = data[:end] + "…".encode() + data[end + rest.end() :]
    return data.decode(errors="replace")


def _continues_a_word(before: bytes) -> bool:
    return bool(re.search(_INSIDE_A_WORD, before)) and not re.search(_ESCAPE, before)


@cache
def _compiled(pattern: bytes) -> re.Pattern[bytes]:
    return re.compile(pattern)


@cache
def _prefixes() -> BytesAhoCorasick:
    # Only the leftmost match kinds get the library's vectorised search, which is ten times faster.
    return BytesAhoCorasick([prefix for prefix, _, _ in _BY_PREFIX], matchkind=MatchKind.LeftmostFirst)
