"""Asks the user questions at the terminal, in their language."""

import sys
import unicodedata

import typer

from session_sync.i18n.messages import Text, tr
from session_sync.i18n.reader import localized
from session_sync.text.printable import safe

_YES = ("y", "yes", "是", "好", "是的")
_NO = ("n", "no", "否", "不", "不是")


def ask(question: Text, *, default: str | None = None, is_secret: bool = False) -> str:
    """Ask for a line of text, and return it. Without a `default`, an empty answer repeats the question.

    The question goes to standard error, so that the output can be redirected. The end of input raises `typer.Abort`.
    """
    prompt = tr("{question} [{default}]: ", question=question, default=default) if default else _prompt_for(question)
    return str(
        typer.prompt(
            safe(localized(prompt)), default, hide_input=is_secret, prompt_suffix="", show_default=False, err=True
        )
    )


def ask_yes_or_no(question: Text, *, default: bool = False) -> bool:
    """Ask until the user answers yes or no. An empty answer means `default`."""
    with_choices = tr("{question} {choices}", question=question, choices="[Y/n]" if default else "[y/N]")
    while answer := ask(with_choices, default="").strip():
        if (is_yes := parse_yes_or_no(answer)) is not None:
            return is_yes
        say(tr("Answer y or n."))
    return default


def parse_yes_or_no(answer: str) -> bool | None:
    """Return True for a yes, False for a no, and None for anything else. A Chinese keyboard's letters count too."""
    word = unicodedata.normalize("NFKC", answer).strip().lower()
    return word in _YES if word in _YES + _NO else None


def say(text: Text) -> None:
    """Print a line that belongs to a question, such as why an answer was not understood."""
    print(safe(localized(text)), file=sys.stderr, flush=True)


def _prompt_for(question: Text) -> Text:
    return tr("{question}: ", question=question)
