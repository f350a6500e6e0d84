"""The catalogue has every message of the source, translated with the same fields, and every command in one parses."""

import ast
import re

import pytest
import typer

from contrib.catalogue import extract, forms_of, translations
from session_sync.cli.app import app
from session_sync.i18n.catalogue import ENGLISH, LANGUAGES
from session_sync.i18n.ids import message_id_for
from tests.unit.test_structure import MODULES

TO_FIX = "Run `contrib/catalogue.py update`, and translate the new messages."


def fields_of(template):
    return set(re.findall(r"\{(\w+)\}", template))


def calls_of(*names):
    for module, tree in MODULES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") in names:
                yield f"{module}.py:{node.lineno}", node


@pytest.fixture(scope="module")
def source_messages():
    return [message for message in extract() if message.id]


@pytest.mark.parametrize("language", sorted(set(LANGUAGES) - {ENGLISH}))
def test_every_message_is_translated_with_the_same_fields(source_messages, language):
    entries = [message for message in translations()[language] if message.id]
    assert len(source_messages) > 1000

    def identities(messages):
        return {(forms_of(each.id), frozenset(path for path, _ in each.locations)) for each in messages}

    assert identities(entries) == identities(source_messages), TO_FIX
    assert [each.id for each in entries if each.fuzzy or not all(forms_of(each.string))] == [], TO_FIX
    differing = [
        each.id
        for each in entries
        if any(fields_of(form) != fields_of(forms_of(each.id)[-1]) for form in forms_of(each.string))
    ]
    assert differing == []
    for each in entries:
        assert not any(re.search("[{}]", re.sub(r"\{\w+\}", "", form)) for form in forms_of(each.string)), each.id


def test_no_two_messages_have_the_same_id(source_messages):
    assert len({message_id_for(forms_of(each.id)[0]) for each in source_messages}) == len(source_messages)


def test_every_template_is_a_literal_that_gets_exactly_its_facts():
    for place, call in calls_of("tr", "tr_plural"):
        is_plural = call.func.id == "tr_plural"
        forms = [ast.literal_eval(argument) for argument in call.args[: 2 if is_plural else 1]]
        facts = {keyword.arg for keyword in call.keywords} | ({"count"} if is_plural else set())
        assert fields_of(forms[-1]) == facts and fields_of(forms[0]) <= facts, place


def test_no_template_has_a_command_in_it(source_messages):
    """A command is a fact, so that it is quoted, checked, and never translated. Help may show examples."""
    verbs = "|".join(typer.main.get_group(app).commands)
    shown_outside_help = [each for each in source_messages if not each.locations[0][0].startswith("help/")]
    assert [
        each.id for each in shown_outside_help if re.search(rf"(?<!a )session-sync ({verbs})\b", str(each.id))
    ] == []


def test_every_command_that_a_message_can_print_names_real_subcommands_and_options():
    checked = 0
    for place, call in calls_of("own_command", "own_command_for"):
        words = [each.value if isinstance(each, ast.Constant) else None for each in call.args]
        if words[0] is None:
            continue  # This is a helper that passes its arguments on.
        command = typer.main.get_group(app)
        words[:1] = words[0].split()
        while hasattr(command, "commands") and words and words[0] and not words[0].startswith("-"):
            _, command, words = command.resolve_command(typer.Context(command), words)
        options = {"--", "--help", *(name for each in command.params for name in each.opts + each.secondary_opts)}
        assert {word for word in words if word and word.startswith("-")} <= options, place
        checked += 1
    assert checked > 100
