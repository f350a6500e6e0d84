"""What the secret check finds, and what it leaves alone."""

import json
import string
import sysconfig
from pathlib import Path

import pytest

from session_sync.local.key import Key
from session_sync.security.credentials import credentials_in
from session_sync.share.wire.share_file import FileKey
from tests.support.secrets import KEY, made_up

SHAPES = [
    KEY,
    "github_pat_" + made_up(82),
    "glpat-" + made_up(20),
    "AKIA" + made_up(16, string.ascii_uppercase + "234567"),
    "sk-" + made_up(32, "0123456789abcdef"),
    Key(made_up(20).encode()).text,
    FileKey(made_up(20).encode()).text,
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
    assert len(credentials_in(json.dumps(f"\x1b[01;31m\x1b[K{KEY[:3]}\x1b[m\x1b[K{KEY[3:]}"))) == 1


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
