"""Builds the commands that messages tell the user to type. They are quoted, so they can be pasted as they are."""

import re
import shlex
import sys

from msgspec import Struct

_PROGRAM = "session-sync"


class Command(Struct, frozen=True, tag_field="text_type", tag="command", omit_defaults=True):
    """A Command is a fact in a message. The terminal prints its line, and the web page can offer it as a button."""

    line: str
    """The command as it is typed into this machine's shell."""
    arguments: tuple[str, ...] = ()
    """The arguments, if this is a single command of session-sync."""

    def __str__(self) -> str:
        return self.line


def own_command(*arguments: str) -> Command:
    """Return a `session-sync` command with these arguments. Nothing is executed."""
    return Command(other_command(_PROGRAM, *arguments).line, arguments)


def own_command_for(verb: str, label: str, *options: str) -> Command:
    """Return the command `session-sync VERB LABEL OPTIONS`.

    `verb` is the subcommand, such as "resolve" or "share stop". `label` is the short id of the session or share that
    the subcommand acts on.
    """
    if label.startswith("-"):
        # Without "--", the label would be parsed as an option.
        return own_command(*verb.split(), *options, "--", label)
    return own_command(*verb.split(), label, *options)


def with_option_for_the_page(command: Command, option: str) -> Command:
    """Add an option that only a button needs. Unlike a typed command, a button may be used long after it was shown."""
    arguments = command.arguments
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return Command(command.line, (*arguments[:end], option, *arguments[end:]))


def on_another_machine(command: Command) -> Command:
    """Return a command that is to be typed elsewhere, so that the web page does not offer to run it here."""
    return Command(command.line)


def other_command(*words: str) -> Command:
    """Return a command of another program, such as git. It is quoted for a POSIX shell, or for PowerShell."""
    quote = _quote_for_powershell if sys.platform == "win32" else shlex.quote
    return Command(" ".join(map(quote, words)))


def then(first: Command, second: Command) -> Command:
    """Return a command that runs `first`, and then runs `second` if the first succeeded."""
    if sys.platform == "win32":
        # The PowerShell that comes with Windows has no && operator.
        return Command(f"{first}; if ($?) {{ {second} }}")
    return Command(f"{first} && {second}")


def _quote_for_powershell(word: str) -> str:
    if re.fullmatch(r"--?[\w-]*|[\w.\\][\w.:/\\-]*", word, re.ASCII):
        return word
    # A quote is escaped by doubling it. PowerShell also treats curly quotes as quotes.
    escaped = re.sub("['‘’‚‛]", r"\g<0>\g<0>", word)
    return f"'{escaped}'"
