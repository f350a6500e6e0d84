"""Finds credentials that have a recognisable shape, without ever keeping their value."""

import hashlib
import re
from collections.abc import Iterator
from functools import cache

import stringzilla
from msgspec import Struct

from session_sync.i18n.messages import Message, in_language, tr


class Credential(Struct, frozen=True):
    """A Credential describes a secret that was found in text. It holds a hash of the secret, never its value."""

    kind: str
    """The kind in English, as cache files have it. `described` is for messages."""
    hint: str
    """The public prefix by which the secret was recognised, such as "ghp_"."""
    fingerprint: str

    @property
    def described(self) -> Message:
        """Return the kind and prefix for a message, such as "a GitHub token (ghp_…)"."""
        return tr("{kind} ({prefix}…)", kind=_KIND_BY_HINT.get(self.hint, self.kind), prefix=self.hint)

    @property
    def marker(self) -> Message:
        """Return the words that stand in a text in the place of the credential."""
        return tr("[left out: {kind}]", kind=_KIND_BY_HINT.get(self.hint, self.kind))


_LOGIN = (
    rb"(?P<user>[\w.%+@\x80-\xff-]{0,64}):"
    # People do not escape their passwords, but a port and a path before an @ are not a password.
    rb"(?!\d+[/?#])(?P<secret>[^\s\"'`\\/<>{}\[\]|]{6,255})@(?P<host>[\w.-]+|\[)"
)
# Each shape has a description, its literal prefixes (separated by spaces), and a pattern for what follows a prefix.
_SHAPES: list[tuple[Message, str, bytes]] = [
    (tr("a GitHub token"), "ghp_ gho_ ghu_ ghs_ ghr_", rb"[A-Za-z0-9]{36,255}"),
    (tr("a GitHub token"), "github_pat_", rb"\w{60,255}"),
    (tr("a GitLab token"), "glpat-", rb"[\w-]{20,255}"),
    (tr("an AWS access key"), "AKIA ASIA", rb"[A-Z0-9]{16}(?![A-Za-z0-9+/])"),
    (tr("an Alibaba Cloud access key"), "LTAI", rb"[A-Za-z0-9]{16,20}(?![A-Za-z0-9+/])"),
    (tr("a Tencent Cloud secret id"), "AKID", rb"[A-Za-z0-9]{32}(?![A-Za-z0-9+/])"),
    (tr("a Google API key"), "AIza", rb"[\w-]{35}(?![\w+/-])"),
    (tr("a model provider's API key"), "sk-", rb"(?:(?:ant|proj|svcacct|or)-[\w-]{40,255}|[A-Za-z0-9]{32,255})"),
    (tr("a Stripe key"), "sk_live_ rk_live_", rb"[A-Za-z0-9]{20,255}"),
    (tr("a Slack token"), "xoxb- xoxp- xapp-", rb"\d[A-Za-z0-9-]{24,255}"),
    (tr("a Slack webhook"), "hooks.slack.com/services/", rb"T\w{8,12}/B\w{8,12}/\w{24}"),
    (tr("an npm token"), "npm_", rb"[A-Za-z0-9]{36}\b"),
    (tr("a PyPI token"), "pypi-AgE", rb"[\w-]{50,255}"),
    (tr("a Hugging Face token"), "hf_", rb"[A-Za-z0-9]{34}\b"),
    (tr("a session-sync key"), "ssk1- ssf1-", rb"[a-z2-7]{8}(?:-[a-z2-7]{8}){4}"),
    (tr("a share's link"), "session-sync:share/1/", rb"[\w-]{60,2000}"),
    (tr("an age key"), "AGE-SECRET-KEY-1", rb"[A-Z0-9]{58}"),
    (
        tr("a private key"),
        "-----BEGIN",
        # Line numbers from a tool, or the headers of an encrypted key, may come before the body.
        # All of the body counts, because keys of one kind begin alike.
        rb' [A-Z ]{0,12}PRIVATE KEY(?: BLOCK)?-----[^~]{0,120}?'
        rb'(?P<secret>[A-Za-z0-9+/]{60}(?:(?!-----END)[^"]){0,8000})',
    ),
    (tr("a password in a URL"), "://", _LOGIN),
]  # fmt: skip
_BY_PREFIX = [(prefix.encode(), str(kind), secret) for kind, prefixes, secret in _SHAPES for prefix in prefixes.split()]
_ANY_PREFIX = b"|".join(re.escape(prefix) for prefix, _, _ in _BY_PREFIX)
_SHORT_BYTES = 200
_KIND_BY_HINT = {prefix: kind for kind, prefixes, _ in _SHAPES for prefix in prefixes.split()}
_INSIDE_A_WORD = rb"[A-Za-z0-9]\Z"
# Rows are JSON, so a line break before a token ends in a letter. Colour codes do as well.
_ESCAPE = rb"(?:\\[nrtbf]|\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}|\[[0-9;:?]*[A-Za-z]|\(B|%(?:25)?[0-9A-Fa-f]{2})\Z"
# This matches all lines of a private key, whatever quotes or numbers stand between them, and nothing after them.
_WHOLE_PRIVATE_KEY = (
    rb"(?s)-----BEGIN.{0,200}?[A-Za-z0-9+/]{60,}+(?:.{1,40}?[A-Za-z0-9+/]{40,}+)*+(?:.{0,120}?-----END[A-Z ]*-----)?"
)
_LONGEST_ESCAPE = 48
_COLOUR = rb"(?:\\u001[bB]|\x1b)(?:\[[0-9;:?]*[A-Za-z]|\(B)"
_PLACEHOLDER = rb"(?i)example|x{6}|your|dummy|placeholder|redacted|changeme|password|123456789|abcdefgh"
_PLACEHOLDER_PASSWORD = (
    rb"(?i)(?:my|the|a|some|db|user|proxy|api|access|auth|oauth|test|top|super|personal|[_-])*"
    rb"(?:pass(?:word|wd)?|pwd|secret|token|key|credentials?)(?:[_-]?(?:1|12|123|1234|here))?\Z"
    rb"|.*(?:example|xxx|your|dummy|placeholder|redacted|changeme|\*\*\*|\.\.\.|%s|%\(|x-oauth)"
    # The rest matches a variable in a shell, a batch file or a template.
    rb"|\$(?:[a-z_]+\d?\Z|\(|env:)|%\w+%\Z|(?-i:[A-Z]+(?:_[A-Z]+)+\Z)"
)
_PLACEHOLDER_HOST = rb"(?i)(?:(?:.*\.)?example(?:\.\w+)?|.*\.(?:test|invalid)|(?:my|some)?host(?:name)?(?:\.com)?)\Z"
_FEWEST_DISTINCT_CHARACTERS = 8
_MASKED_AFTER_PREFIX = {b"://": rb"[^\s:/]*:[^\s/]{6,}(?=@|\Z)", b"-----BEGIN": rb"(?s).*PRIVATE KEY.*"}
# Each prefix is looked for in a block that is small enough to stay in the processor's cache.
_BLOCK_BYTES = 128 << 10


def find_credentials(data: bytes) -> list[tuple[int, Credential]]:
    """Return (line number, credential) for each credential in `data`, in line order. Lines count from 0."""
    findings = list(_credentials_by_line(data))
    # A colour code or a NUL inside a credential hides the credential from the search above. Lines with such characters
    # are therefore searched again without them. A credential that both searches find is returned once.
    for first_line, text in _lines_with_hidden_characters(data):
        stripped = _strip_hidden_characters(text)
        findings += [(first_line + line, credential) for line, credential in _credentials_by_line(stripped)]
    findings.sort(key=lambda finding: finding[0])
    return list(dict.fromkeys(findings))


def without_credentials(text: str, language: str) -> str:
    """Replace each credential in `text` with "[left out: KIND]" in `language`, for text that is shown in full."""
    data = text.encode(errors="replace")
    if not find_credentials(data):
        return text
    # A colour code inside a credential hides the credential. The first pass replaces the visible credentials and strips
    # the colour codes, and the second pass replaces the credentials that the stripping has revealed.
    for _ in range(2):
        data = _strip_hidden_characters(_replace_credentials(data, language))
    return data.decode(errors="replace")


def _replace_credentials(data: bytes, language: str) -> bytes:
    """Replace each credential with "[left out: KIND]". Credentials that overlap share one replacement."""
    output = []
    handled_up_to = 0
    for start, end, credential in _credential_spans(data):
        if start >= handled_up_to:
            output += [data[handled_up_to:start], in_language(credential.marker, language).encode()]
        # The span of a private key may not cover all of the key's lines, so a second pattern finds the key's real end.
        private_key = _compiled(_WHOLE_PRIVATE_KEY).match(data, start)
        handled_up_to = max(handled_up_to, private_key.end() if private_key else end)
    return b"".join([*output, data[handled_up_to:]])


def credentials_in(text: str) -> list[Credential]:
    """List the credentials that the text seems to contain, without their line numbers."""
    return [credential for _, credential in find_credentials(text.encode(errors="replace"))]


def mask_secrets(text: str) -> str:
    """Replace the characters after each known credential prefix, such as "ghp_", with "…".

    This is for the titles and prompts that we quote. Such a text may be cut off in the middle of a credential, so an
    incomplete credential is masked too.
    """
    data = _strip_hidden_characters(text.encode(errors="replace"))
    prefixes = _prefixes_in(data)
    if not prefixes:
        return text
    credential_starts = {start for start, _, _ in _credential_spans(data)}
    # Working backwards keeps the earlier offsets valid.
    for prefix_index, start, end in reversed(prefixes):
        prefix = _BY_PREFIX[prefix_index][0]
        # A prefix in the middle of a word, such as "sk-" in "task-list", is ordinary text, unless a complete credential
        # starts there.
        if start not in credential_starts and prefix[:1].isalpha() and _continues_a_word(data[:start]):
            continue
        # A password in a URL and a private key have patterns of their own. After any other prefix, a run of at least
        # eight token characters is masked.
        if secret := re.match(_MASKED_AFTER_PREFIX.get(prefix, rb"[\w/-]{8,}"), data[end:]):
            data = data[:end] + "…".encode() + data[end + secret.end() :]
    return data.decode(errors="replace")


def _lines_with_hidden_characters(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield (line number, line) for each line that has a colour code or a NUL, either of which may split a credential.

    Tools such as grep put colour codes around a match, even inside a word, and UTF-16 text from Windows has a NUL byte
    after each letter. In a log's rows, which are JSON, these characters are escaped. If `data` has them unescaped, all
    of `data` is yielded, as line 0.
    """
    if b"\x1b" in data or b"\0" in data:
        yield 0, data
        return
    line_number = lines_counted_up_to = search_from = 0
    while (escape_start := stringzilla.find(data, b"\\u00", search_from)) >= 0:
        search_from = escape_start + 6  # An escape such as `\u001b` has six bytes.
        # The JSON escapes of interest end in 00 (NUL) or in 1b (ESC, which starts a colour code).
        if data[escape_start + 4 : search_from] in (b"00", b"1b", b"1B"):
            line_start = data.rfind(b"\n", 0, escape_start) + 1
            line_end = data.find(b"\n", escape_start) + 1 or len(data)
            line_number += data.count(b"\n", lines_counted_up_to, line_start)
            lines_counted_up_to = line_start
            search_from = line_end
            yield line_number, data[line_start:line_end]


def _strip_hidden_characters(data: bytes) -> bytes:
    """Remove colour codes and NUL characters, whether they are raw or JSON-escaped."""
    return re.sub(_COLOUR, b"", data.replace(b"\0", b"").replace(b"\\u0000", b""))


def _credentials_by_line(data: bytes) -> Iterator[tuple[int, Credential]]:
    """Yield (line number, credential) for each credential in `data`. Lines count from 0."""
    line_number = lines_counted_up_to = 0
    for start, _, credential in _credential_spans(data):
        line_number += data.count(b"\n", lines_counted_up_to, start)
        lines_counted_up_to = start
        yield line_number, credential


def _credential_spans(data: bytes) -> Iterator[tuple[int, int, Credential]]:
    """Yield (start offset, end offset, credential) for each credential in `data`, skipping made-up examples.

    Each kind of credential starts with a literal prefix, such as "ghp_". Regular expressions are slow, so the prefixes
    are searched for first, and a kind's pattern is tried only on the bytes after its prefix.
    """
    for prefix_index, start, end in _prefixes_in(data):
        prefix, kind, pattern = _BY_PREFIX[prefix_index]
        match = _compiled(pattern).match(data, end)
        if not match:
            continue
        # A prefix in the middle of a word, such as "sk-" in "task-", does not start a credential.
        if prefix[:1].isalpha() and _continues_a_word(data[max(start - _LONGEST_ESCAPE, 0) : start]):
            continue
        # A pattern with named groups captures the secret in the group "secret". Otherwise the whole match is the
        # secret.
        group = "secret" if match.lastgroup else 0
        is_placeholder = _is_placeholder_login(match) if pattern is _LOGIN else _is_placeholder(match[group])
        if not is_placeholder:
            # This short hash identifies the secret without revealing it, so that the user can allow it.
            fingerprint = hashlib.sha256(prefix + match[group]).hexdigest()[:16]
            yield start, match.end(group), Credential(kind, prefix.decode(), fingerprint)


def _is_placeholder(secret: bytes) -> bool:
    """Tell whether a secret looks made up: it has few distinct characters, or a word such as "example"."""
    return len(set(secret)) < _FEWEST_DISTINCT_CHARACTERS or bool(re.search(_PLACEHOLDER, secret[:64]))


def _is_placeholder_login(login: re.Match[bytes]) -> bool:
    """Tell whether the `user:password@host` of a URL looks like an example instead of a real login."""
    password = login["secret"]
    # A password with only one or two different characters, such as "******", is a mask.
    if re.match(_PLACEHOLDER_PASSWORD, password) or len(set(password)) < 3:
        return True
    # A real login may have an example host, or the user name as its password. So these signs count only if the password
    # also looks made up. A long password with a digit is taken to be random.
    looks_random = len(password) >= 12 and re.search(rb"\d", password) and not _is_placeholder(password)
    looks_like_example = password == login["user"] or re.match(_PLACEHOLDER_HOST, login["host"])
    return bool(looks_like_example and not looks_random)


def _continues_a_word(before: bytes) -> bool:
    """Tell whether the text that follows `before` starts in the middle of a word.

    It does if `before` ends in a letter or digit. The last character of an escape sequence does not count: the "n" of
    an escaped line break is no part of a word.
    """
    return bool(re.search(_INSIDE_A_WORD, before)) and not re.search(_ESCAPE, before)


@cache
def _compiled(pattern: bytes) -> re.Pattern[bytes]:
    """Compile a pattern on its first use, so that a run does not pay for patterns that it never needs."""
    return re.compile(pattern)


def _prefixes_in(data: bytes) -> list[tuple[int, int, int]]:
    """Return (index in `_BY_PREFIX`, start, end) for each occurrence of a credential prefix, sorted by end offset.

    `data` is searched in blocks that fit in the processor's cache, because each block is read once for every prefix.
    """
    # In a short text, such as a title, one pattern finds out more quickly that there is none.
    if len(data) < _SHORT_BYTES and not _compiled(_ANY_PREFIX).search(data):
        return []
    occurrences = []
    for block_start in range(0, len(data), _BLOCK_BYTES):
        for prefix_index, (prefix, _, _) in enumerate(_BY_PREFIX):
            start = block_start
            # The search reaches just far enough past the block to find a prefix that starts in its last byte.
            limit = block_start + _BLOCK_BYTES + len(prefix) - 1
            while (start := stringzilla.find(data, prefix, start, limit)) >= 0:
                occurrences.append((prefix_index, start, start + len(prefix)))
                start += 1
    return sorted(occurrences, key=lambda occurrence: occurrence[2])
