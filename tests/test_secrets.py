"""Credentials stay home, and are never printed."""

import json
import random
import string
import sysconfig
from pathlib import Path

import pytest

from session_sync.credentials import credentials_in
from tests.support.machines import snapshot


def made_up(length, alphabet=string.ascii_letters + string.digits, seed=1):
    return "".join(random.Random(seed).choices(alphabet, k=length))


TOKEN = "ghp_" + made_up(36)
OTHER_TOKEN = "ghp_" + made_up(36, seed=2)
SHAPES = [
    TOKEN,
    "github_pat_" + made_up(82),
    "glpat-" + made_up(20),
    "AKIA" + made_up(16, string.ascii_uppercase + "234567"),
    "sk-" + made_up(32, "0123456789abcdef"),
    "sk-ant-" + made_up(90),
    "sk_live_" + made_up(24),
    "xoxb-1" + made_up(40),
    "AIza" + made_up(35),
    "hf_" + made_up(34),
    f"postgres://app:{made_up(16)}9@db.internal/app",
    "-----BEGIN OPENSSH " + f"PRIVATE KEY-----\n{made_up(70)}\n{made_up(70, seed=3)}\n",
    "1: -----BEGIN RSA " + f"PRIVATE KEY-----\n2: {made_up(64)}\n",
]


@pytest.mark.parametrize("secret", SHAPES)
@pytest.mark.parametrize(
    "before", ["KEY=", "line\n", "\x1b[32m", "\n+", "Bearer+", "\x1b[01;31m\x1b[K", "\x1b[38;2;10;20;30m", "%253D"]
)
def test_shapes_are_found_inside_json(secret, before):
    assert len(credentials_in(json.dumps({"text": f"{before}{secret}\n"}))) == 1


def test_a_token_that_grep_has_coloured_in_part_is_found():
    assert len(credentials_in(json.dumps(f"\x1b[01;31m\x1b[K{TOKEN[:3]}\x1b[m\x1b[K{TOKEN[3:]}"))) == 1


@pytest.mark.parametrize(
    "password",
    ["hunter22", "Summer2024!", "P@ssw0rd#1", "correct-horse-battery", "19900312", "我的密码888", "Pa$$word9"],
)
def test_passwords_as_people_choose_them(password):
    assert len(credentials_in(json.dumps(f"mysql://root:{password}@10.0.0.5:3306/shop", ensure_ascii=False))) == 1


@pytest.mark.parametrize(
    "text",
    [
        "AKIAIOSFODNN7EXAMPLE",
        "ghp_" + "x" * 36,
        "sk-your-key-here",
        "postgres://postgres:postgres@db/app",
        "https://oauth2:$CI_JOB_TOKEN@forge.internal/",
        "http://localhost:8080/users/ada@home",
        "task-" + made_up(40),
        "postgres://user:password1234@localhost/db",
        "https://${USER}:${TOKEN_FOR_CI_1}@host/",
        "-----BEGIN " + "PRIVATE KEY-----\n...\n-----END PRIVATE KEY-----",
    ],
)
def test_placeholders_raise_no_alarm(text):
    assert credentials_in(json.dumps(text)) == []


def test_ordinary_source_code_raises_no_alarm():
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    assert len(sources) > 50
    assert [path for path in sources if credentials_in(json.dumps(path.read_text(errors="replace")))] == []


def test_a_finding_holds_its_turn_and_later_ones(synced, desktop, laptop, repository):
    synced.turn("third").turn("cat .env", f"TOKEN={TOKEN}").turn("fifth")
    other = desktop.chat("other")
    output = desktop.run("add", other.id, code=3)
    assert "turn 4 has what looks like a GitHub token (ghp_…)" in output
    assert repository.prompts(synced)[-1] == "third" and repository.prompts(other) and not repository.holds(TOKEN)

    desktop.run("allow", synced.id)
    laptop.sync()
    laptop.session(synced).turn("again", TOKEN)
    laptop.sync()
    assert repository.prompts(synced)[-1] == "again"
    laptop.session(synced).turn("another", OTHER_TOKEN)
    laptop.sync(code=3)
    assert not repository.holds(OTHER_TOKEN)


def test_allowing_one_key_does_not_allow_another_that_begins_alike(synced, desktop):
    def key(seed):
        return (
            "1: -----BEGIN OPENSSH " + f"PRIVATE KEY-----\n2: {made_up(70)}\n3: {made_up(70, seed=seed)}\n4: -----END"
        )

    desktop.run("allow", synced.turn("one key", key(5)).id)
    synced.turn("another key", key(6))
    desktop.sync(code=3)
    assert "session-sync add" in desktop.run("allow", desktop.chat(TOKEN).id, code=1)


@pytest.mark.parametrize("lead", ["", "key_", "please use this token, "])
def test_the_value_is_never_printed_or_journalled(desktop, repository, lead):
    session = desktop.chat(lead + TOKEN)
    commands = [["add", session.id], ["sync"], ["status"], ["list"], ["logs"], ["status", "--json"], ["list", "--json"]]
    assert not any(TOKEN[4:14] in desktop.run(*command, code=None) for command in commands)
    kept = [data for path, data in snapshot(desktop.own).items() if "cache" not in path.parts]
    assert not any(TOKEN[4:14].encode() in data for data in kept) and repository.tip is None


@pytest.mark.parametrize("where", ["title", "subagent", "file", "fork"])
def test_every_way_out_is_checked(synced, desktop, repository, where):
    session = synced
    if where == "title":
        synced.rename(f"key {TOKEN}")
    elif where == "subagent":
        synced.delegate("errand").turn("read it", TOKEN)
    elif where == "file":
        synced.turn("see the file", blocks=[synced.attach(TOKEN.encode(), ".env")])
    else:
        session = desktop.chat("harmless").turn("secret", TOKEN).fork()
    desktop.run("add", session.id, code=3)
    assert not repository.holds(TOKEN)
    desktop.run("allow", session.id)
    assert repository.holds(TOKEN)


def test_a_conflict_copy_is_checked(synced, desktop, laptop, repository):
    synced.turn("on the desktop")
    desktop.sync()
    laptop.session(synced).turn(f"use {TOKEN}")
    output = laptop.sync(code=3)
    assert TOKEN[4:14] not in output and "Both are saved" not in output
    laptop.run("resolve", synced.id, code=3)
    assert not repository.holds(TOKEN)


def test_purge_erases_the_history_and_names_the_copies(synced, desktop, laptop, repository):
    other = desktop.share("other")
    synced.turn("leak", TOKEN)
    desktop.run("allow", synced.id)
    laptop.sync()
    assert "--yes" in desktop.spawn("remove", synced.id, "--purge", code=2)
    output = desktop.run("remove", synced.id, "--purge", "--yes")
    assert "desktop and laptop" in output and "revoke the key" in output
    assert not repository.holds(TOKEN) and repository.prompts(other) == ["other"]
    laptop.sync()
    laptop.run("add", synced.id, code=3)
    assert not repository.holds(TOKEN)


def test_purge_names_selected_forks(synced, desktop):
    fork = synced.fork()
    desktop.run("add", fork.id)
    assert f"same turns: {fork.id[8:16]}" in desktop.run("remove", synced.id, "--purge", "--yes")


def test_adding_what_is_selected_does_not_undo_a_purge(synced, desktop, laptop, repository):
    laptop.run("add", synced.id, "--no-sync")
    desktop.run("remove", synced.id, "--purge", "--yes")
    laptop.sync()
    assert not repository.holds("second")


def test_a_purge_that_was_cut_short_is_finished_by_the_next_sync(synced, desktop, repository):
    desktop.run("remove", synced.id, "--purge", "--yes", "--no-sync")
    desktop.sync()
    assert repository.commits == 1 and not repository.holds("second")
