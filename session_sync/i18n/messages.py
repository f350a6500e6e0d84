"""Defines messages, which hold an id and facts but no sentence, so that they can be stored and worded later.

`tr` makes a message from an English template, and `in_language` words it. `str` words it in English, as `--json` and
the notices for the model need. The companion's `wording.mjs` words the same values for the web page.
"""

from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from session_sync.i18n import catalogue
from session_sync.i18n.commands import Command
from session_sync.i18n.spacing import Piece, without_needless_spaces

_FULL_WIDTH_PUNCTUATION = tuple("。，：；？！）")


class Message(Struct, frozen=True, tag_field="text_type", tag="message", omit_defaults=True):
    """A Message is the id of a template in the catalogue, and the facts that fill the template's fields."""

    id: str
    facts: "dict[str, int | Text]" = {}

    def __str__(self) -> str:
        return in_language(self, catalogue.ENGLISH)

    def __hash__(self) -> int:
        return hash((self.id, *sorted(self.facts.items())))


class Joined(Struct, frozen=True, tag_field="text_type", tag="joined"):
    """A Joined text is several whole sentences, lines or list items, with a separator between them."""

    separator: "Text"
    parts: "tuple[Text, ...]"

    def __str__(self) -> str:
        return in_language(self, catalogue.ENGLISH)


Text = str | Message | Joined | Command
"""Anything that can be shown to a person. A `str` is shown as it is, like a title, a path or a server's answer."""


def tr(template: str, /, **facts: object) -> Message:
    """Return the message with this English template, which must be a literal, and a fact for each `{field}`.

    A fact is a text, a whole number, an exception, or anything else that `str` describes, such as a path.
    """
    return Message(catalogue.register(template), _storable(facts))


def tr_plural(singular: str, plural: str, count: int, /, **facts: object) -> Message:
    """Return a message whose template depends on `count`, which is also the fact for the field `{count}`."""
    return Message(catalogue.register(singular, plural), _storable({"count": count, **facts}))


def joined(separator: Text, parts: Iterable[Text]) -> Text:
    """Join the parts that are not empty. With no such part, the result is an empty string."""
    kept = tuple(part for part in parts if part)
    if len(kept) > 1:
        return Joined(separator, kept)
    return kept[0] if kept else ""


def sentences(*parts: Text) -> Text:
    """Join whole sentences into one line, and leave out the empty ones."""
    return joined(" ", parts)


def reason_of(error: BaseException) -> Text:
    """Return the text that an exception was raised with, or else what `str` says about the exception."""
    if len(error.args) == 1 and isinstance(error.args[0], Message | Joined):
        return error.args[0]
    return str(error)


def with_facts_changed(text: Text, change: Callable[[str], str]) -> Text:
    """Apply `change` to every string inside a text, for example to mask the secrets in it."""
    if isinstance(text, str):
        return change(text)
    if isinstance(text, Command):
        return Command(change(text.line), tuple(map(change, text.arguments)))
    if isinstance(text, Joined):
        return Joined(text.separator, tuple(with_facts_changed(part, change) for part in text.parts))
    facts = {
        name: fact if isinstance(fact, int) else with_facts_changed(fact, change) for name, fact in text.facts.items()
    }
    return Message(text.id, facts)


def is_in_catalogue(text: int | Text) -> bool:
    """Tell whether this release can word all of a stored text. It cannot if a template was reworded since."""
    if isinstance(text, Message):
        return bool(catalogue.english_forms(text.id)) and all(map(is_in_catalogue, text.facts.values()))
    return all(map(is_in_catalogue, text.parts)) if isinstance(text, Joined) else True


def in_language(text: int | Text, language: str) -> str:
    """Return the words of a text in one of `catalogue.LANGUAGES`."""
    pieces = list(_pieces_of(text, language))
    return without_needless_spaces(pieces) if language == "zh" else "".join(piece.words for piece in pieces)


def _pieces_of(text: int | Text, language: str) -> Iterator[Piece]:
    if isinstance(text, Message):
        return _pieces_of_message(text, language)
    if isinstance(text, Joined):
        return _pieces_of_joined(text, language)
    return iter([Piece(str(text), is_from_template=False)])


def _pieces_of_message(message: Message, language: str) -> Iterator[Piece]:
    forms = catalogue.english_forms(message.id)
    if not forms:
        yield from _pieces_of(tr("(Another release of session-sync recorded this. Sync again to see it.)"), language)
        return
    count = message.facts.get("count", 1)
    template = catalogue.translate(forms, count if isinstance(count, int) else 1, language)
    # After the split, every second part is the name of a field.
    for index, part in enumerate(template.replace("}", "{").split("{")):
        if index % 2:
            # A stored message that lacks a fact is still worded, with a gap in that place.
            yield from _pieces_of(message.facts.get(part, ""), language)
        else:
            yield Piece(part, is_from_template=True)


def _pieces_of_joined(text: Joined, language: str) -> Iterator[Piece]:
    last_words = ""
    for index, part in enumerate(text.parts):
        # Chinese punctuation includes its own spacing, so no space follows it.
        if index and not (text.separator == " " and last_words.endswith(_FULL_WIDTH_PUNCTUATION)):
            yield from _pieces_of(text.separator, language)
        for piece in _pieces_of(part, language):
            last_words = piece.words or last_words
            yield piece


def _storable(facts: dict[str, object]) -> dict[str, int | Text]:
    """Convert each fact to a value that can be saved as JSON and read back unchanged."""
    return {name: _storable_fact(fact) for name, fact in facts.items()}


def _storable_fact(fact: object) -> int | Text:
    if isinstance(fact, Message | Joined | Command):
        return fact
    if isinstance(fact, BaseException):
        return reason_of(fact)
    return fact if type(fact) is int else str(fact)
