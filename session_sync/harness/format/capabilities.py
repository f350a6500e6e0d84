"""This module decides whether this machine's harness could load a log from another machine."""

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.format.event_types import KNOWN_TYPES
from session_sync.harness.format.history import Summary
from session_sync.harness.format.rows import FORMATS
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Message, Text, tr

NAME_THE_RELEASE = tr(
    "Start one session in the harness, or name its release: {command}",
    command=own_command("config", "set", "harness_release", "RELEASE"),
)


class Capabilities(Struct, frozen=True):
    """The capabilities say which session format and event types the harness on this machine can read."""

    format: int | None
    """The session format that the harness writes, or None if nothing shows it."""
    event_types: frozenset[str] = KNOWN_TYPES
    release: str = ""

    @property
    def is_too_old(self) -> bool:
        """Return whether the harness writes a format older than any that session-sync supports."""
        # `FORMATS` lists the supported session formats, oldest first.
        return self.format is not None and self.format < FORMATS[0]

    @property
    def described(self) -> Message:
        """Return the phrase for this harness in messages, with its release if that is known."""
        return tr("the harness here ({release})", release=self.release) if self.release else tr("the harness here")

    def obstacle(self, there: Summary, here: Summary | None = None) -> tuple[Code, Text] | None:
        """Return why the harness could not load the incoming log `there`, as a code and a detail, or None if it could.

        `here` is the local log of the same session, if there is one. The format and the event types of `here` are
        always accepted, because this machine's session has them already.
        """
        version = there.header.version
        # `self.format` is the session format that the local harness writes, or None while that is unknown.
        if self.format is None and not here:
            return Code.HARNESS_UNKNOWN, tr("nothing shows yet which session format the harness here can read")
        readable = max(self.format or 0, here.header.version if here else 0)
        # Both programs must know the format. `FORMATS` lists the ones that session-sync knows.
        if version not in FORMATS or version > readable:
            detail = tr(
                "it is in session format {version}, and {harness} writes format {local_version}",
                version=version,
                harness=self.described,
                local_version=readable,
            )
            return Code.NEWER_FORMAT, detail
        # `later_types` are the event types in a log that not every harness release knows.
        unknown_types = there.later_types - self.event_types
        if here:
            unknown_types -= here.later_types
        if unknown_types:
            # The detail is shown to the user, so it is kept short.
            return Code.UNKNOWN_EVENT, ",".join(sorted(unknown_types))[:200]
        return None


def refuse_unknown_format(version: int) -> None:
    """Raise a `UserError` with a remedy if session-sync cannot read this session format."""
    if version not in FORMATS:
        message = tr("The session is in session format {version}, which cannot be read here.", version=version)
        if version < FORMATS[0]:
            raise UserError(Code.FORMAT, message, tr("Continue it once in a current harness, which converts it."))
        raise UserError(Code.FORMAT, message, tr("Upgrade session-sync."))
