"""Keeps the message catalogue in step with the source, and compiles it.

    .venv/bin/python contrib/catalogue.py update     adds new messages to the .po files, and retires unused ones
    .venv/bin/python contrib/catalogue.py compile    writes the files that the program reads

Building or installing the package compiles the catalogue too, through `build_hook.py`.
"""

import ast
import json
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path

from babel.messages import Catalog
from babel.messages.extract import extract_from_file
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po, write_po

PACKAGE = Path(__file__).resolve().parents[1] / "session_sync"
LOCALE_FOLDER = PACKAGE / "i18n" / "locale"
# The package's dependencies are not installed while it is built, so the one module that is needed is run by its path.
IDS = runpy.run_path(str(PACKAGE / "i18n" / "ids.py"))


def extract() -> Catalog:
    """Return every message of the Python source, the companion and the command line's help, without translations."""
    from session_sync.cli.app import all_commands
    from session_sync.cli.help import help_texts

    template = Catalog(project="session-sync")
    for pattern, templates_in in (("*.py", python_templates), ("*js", javascript_templates)):
        for path in sorted(PACKAGE.rglob(pattern)):
            for english in templates_in(path):
                template.add(english, locations=[(path.relative_to(PACKAGE).as_posix(), None)])
    for name, command in all_commands():
        for english in help_texts(command):
            template.add(english, locations=[(f"help/{name.replace(' ', '/')}", None)])
    return template


def python_templates(path: Path) -> Iterator[str | tuple[str, str]]:
    """Yield the template of each `tr` call, and the two templates of each `tr_plural` call, in the file's order."""
    # Babel's own extractor reads tokens, and takes an f-string among a call's facts for a part of its template.
    calls = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.Call)]
    for call in sorted(calls, key=lambda call: (call.lineno, call.col_offset)):
        match call:
            case ast.Call(ast.Name("tr"), [ast.Constant(english)]):
                yield english
            case ast.Call(ast.Name("tr_plural"), [ast.Constant(singular), ast.Constant(plural), _]):
                yield singular, plural


def javascript_templates(path: Path) -> Iterator[str]:
    """Yield the template of each call of `t` or `translate` in the page, and of `tr` in the web host."""
    for _, english, _, _ in extract_from_file("javascript", path, {"t": None, "translate": None, "tr": None}):
        yield english


def translations() -> dict[str, Catalog]:
    """Map each language to the content of its .po file."""
    catalogues = {}
    for path in sorted(LOCALE_FOLDER.glob("*.po")):
        with path.open("rb") as file:
            catalogues[path.stem] = read_po(file, abort_invalid=True)
    return catalogues


def save(language: str, catalogue: Catalog) -> None:
    with (LOCALE_FOLDER / f"{language}.po").open("wb") as file:
        write_po(file, catalogue, width=0, include_lineno=False)


def update() -> None:
    """Bring each .po file up to date with the source. A new or reworded message gets an empty translation.

    A message that the source no longer has stays in the file as obsolete, because users' files may still hold its id.
    """
    template = extract()
    for language, catalogue in translations().items():
        catalogue.update(template, no_fuzzy_matching=True, update_creation_date=False)
        save(language, catalogue)


def compile_catalogue() -> list[Path]:
    """Write a .mo file for each language, and the two JSON files for looking up templates. Return the files' paths."""
    templates_by_id: dict[str, dict[str, tuple[str, ...]]] = {}
    page_words: dict[str, dict[str, str]] = {"en": {}}
    written = []
    for language, catalogue in translations().items():
        for retired in catalogue.obsolete.values():
            catalogue.add(retired.id, retired.string, locations=[("retired", None)])
        mo_file = LOCALE_FOLDER / language / "LC_MESSAGES" / "session_sync.mo"
        mo_file.parent.mkdir(parents=True, exist_ok=True)
        with mo_file.open("wb") as file:
            write_mo(file, catalogue)
        written.append(mo_file)
        for message in catalogue:
            # The header has no id, and help is never stored or shown in the page.
            if all(path.startswith("help/") for path, _ in message.locations):
                continue
            english = forms_of(message.id)
            translated = forms_of(message.string) if all(forms_of(message.string)) else english
            templates_by_id.setdefault(IDS["message_id_for"](english[0]), {"en": english})[language] = translated
            if any(path.endswith(".js") for path, _ in message.locations):
                page_words.setdefault(language, {})[english[0]] = translated[0]
                page_words["en"][english[0]] = english[0]
    for name, content in (("templates.json", templates_by_id), ("page.json", page_words)):
        (LOCALE_FOLDER / name).write_text(json.dumps(content, ensure_ascii=False), "utf-8")
        written.append(LOCALE_FOLDER / name)
    return written


def forms_of(text: str | tuple[str, ...] | list[str]) -> tuple[str, ...]:
    """Return a message's id or translation as a tuple, which has several items if the message has a plural."""
    return (text,) if isinstance(text, str) else tuple(text)


if __name__ == "__main__":
    if sys.argv[1:] not in (["update"], ["compile"]):
        sys.exit(__doc__)
    if sys.argv[1] == "update":
        update()
    compile_catalogue()
