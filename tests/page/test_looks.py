"""Each state has its mark and its line, in both languages and themes, and nothing sticks out of a narrow window."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import picture
from tests.support.checkouts import clones
from tests.support.sealed import KEY
from tests.support.secrets import KEY as SECRET
from tests.support.shares import Shared

pytestmark = pytest.mark.slow
# The title of each session, its mark, and its line in English and in Chinese.
STATES = {
    "Rename the API": ("synced", "", ""),
    "Review with Ada": ("shared", "asks to read", "Ada"),
    "Rotate the tokens": ("held", "GitHub token", "GitHub"),
    "Plan the release": ("attention", "continued on two computers", "两台电脑"),
    "Deploy to staging": ("elsewhere", "waiting for your approval", "等.*批"),
    "Fix the refund retry": ("waiting", "differs", "不一致|不同"),
}
# An encrypted repository holds back no secret, and carries files.
STATES_IF_ENCRYPTED = STATES | {
    "Rotate the tokens": ("synced", "", ""),
    "Fix the refund retry": ("waiting", "not here yet", "还没|尚未"),
}


@pytest.fixture
def encryption(repository, is_encrypted):
    repository.key = KEY if is_encrypted else None


@pytest.fixture
def every_state(encryption, is_encrypted, tmp_path, desktop, laptop, computer, relay):
    there, _ = clones(tmp_path, desktop, laptop.register())
    if is_encrypted:
        there.carry()
    _, shared, held, split, busy, carried = (desktop.share(title) for title in STATES)
    desktop.share("Write the notes", cwd=desktop.root / "notes")
    laptop.sync()
    Shared(laptop, laptop.session(shared), relay).join(computer("ada"), "Ada")
    laptop.run("share", "serve")
    laptop.session(held).turn(f"use {SECRET}")
    laptop.session(split).turn("Ship it on Friday"), split.turn("After the audit")
    with busy.locked():
        busy.begin_turn("deploy").append(("approval/asked", {"id": "a", "toolName": "bash"}))
        desktop.sync()
        there.sh("git worktree add -qb fix-refund ../fix; echo 1 > ../fix/refund.py; echo A=1 > ../fix/.env")
        carried.turn("go on", events=[("working-directory/change", {"cwd": str((there / "../fix").resolve())})])
        desktop.sync(), laptop.sync(code=3)
    return laptop


@pytest.mark.parametrize(
    ("language", "theme", "width", "is_encrypted"),
    [("en", "light", 1100, True), ("zh", "dark", 1100, True), ("zh", "light", 420, False), ("en", "dark", 420, False)],
)
def test_each_state_has_its_mark_and_its_line(every_state, open_tab, language, theme, width, is_encrypted):
    tab = open_tab(every_state, locale={"en": "en-US", "zh": "zh-CN"}[language], color_scheme=theme)
    tab.has_overall_mark("attention")
    tab.page.get_by_text(re.compile("1 more session|其余 1")).click()

    def look(name):
        tab.page.set_viewport_size({"width": width, "height": 760})
        tab.page.wait_for_timeout(400)
        picture(tab, f"{language}-{theme}-{width}-{name}")
        assert not tab.page.evaluate(
            "[...document.querySelectorAll('.ss')].some(e => e.scrollWidth > e.clientWidth + 1)"
        )
        tab.page.set_viewport_size({"width": 1100, "height": 760})

    for title, (mark, *lines) in (STATES_IF_ENCRYPTED if is_encrypted else STATES).items():
        tab.open(title)
        tab.has_mark(title, mark)
        if line := lines[language == "zh"]:
            expect(tab.page.locator(".ss-banner")).to_contain_text(re.compile(line))
            look(mark)
        else:
            expect(tab.page.locator(".ss-banner")).to_have_count(0)
    tab.choose("Review with Ada", re.compile("Share|分享|共享"))
    expect(tab.page.get_by_role("dialog")).to_contain_text("Ada")
    look("share")
    tab.page.keyboard.press("Escape")
    look("overview")
    tab.page.set_viewport_size({"width": width, "height": 760})
    tab.open_settings()
    look("settings")
    tab.page.get_by_role("button", name=re.compile("^demo ~")).click()
    tab.page.locator(".ss-session").last.scroll_into_view_if_needed()
    look("projects")
    tab.page.locator(".ss-card").last.scroll_into_view_if_needed()
    look("repository")
