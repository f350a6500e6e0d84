"""With the real harness in a browser, and in the CI recipe, the files follow the conversation."""

import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.browser import Tab, picture, send
from tests.support.checkouts import Checkout, clones
from tests.support.fake_model import FakeModel, bash
from tests.support.harness import converse
from tests.support.logs import FULL_ACCESS
from tests.support.machines import CHECKOUT, PROGRAM
from tests.support.servers import wait_until
from tests.support.web import WebHost

pytestmark = pytest.mark.slow


def run_what_is_asked(request):
    order = re.search(r"run: (.+)", request.last_text())
    return bash(order[1]) if order and request.body.get("tools") else None


@pytest.fixture
def model():
    with FakeModel(run_what_is_asked) as fake:
        yield fake


@pytest.fixture
def both(encrypted, tmp_path, desktop, laptop, model):
    there, here = clones(tmp_path, desktop.register(), laptop.register())
    session = desktop.session(converse(desktop, model, "Fix the refund retry"))
    desktop.run("add", session.id)
    for each in (here, there):
        each.carry()
        # The harness's sandbox for shell commands does not work on every machine.
        each.computer.session(session).set_permissions(*FULL_ACCESS)
        each.computer.run("companion", "install")
    return there, here, session


def open_tab(browser, host, **options):
    tab = Tab(browser, host, **options)
    tab.open("Fix the refund")
    tab.shows("ok 1")
    return tab


def test_the_next_prompt_sees_the_edits_of_a_computer_that_was_killed(both, model, browser, whole_harness, repository):
    there, here, session = both
    with WebHost(here.computer, model, whole_harness) as laptop_host:
        with WebHost(there.computer, model, whole_harness) as desktop_host:
            tip = repository.tip
            send(open_tab(browser, desktop_host), "run: sed -i s/one/seven/ src/a.txt; echo made-by-shell > new.txt")
            wait_until(
                lambda: repository.tip != tip and here.computer.sync() and "new.txt" in here.differences(session)
            )
            wait_until(lambda: here.computer.sync() and len(here.computer.session(session).prompts) == 2)
            desktop_host.kill()
        tab = open_tab(browser, laptop_host)
        send(tab, "run: cat new.txt src/a.txt")
        seen = wait_until(lambda: [each for each in model.requests if "made-by-shell\\nseven" in repr(each.body)])
        assert "have now been brought into this checkout" in repr(seen[0].body)
        tab.shows("This checkout now matches desktop's: 2 files were changed.")
        picture(tab, "files-brought")
        wait_until(lambda: len(here.computer.session(session).prompts) == 3)
        tab.page.get_by_role("button", name="Undo").click()
        tab.shows("The files from desktop are not here yet.")
        assert here.sh("git status --short") == ""


def test_a_change_of_branch_takes_a_click_and_own_work_gets_a_worktree(both, model, browser, whole_harness):
    there, here, session = both
    there.turn(session, "git switch -qc fix; echo 1 > new.txt")
    with WebHost(here.computer, model, whole_harness) as host:
        tab = open_tab(browser, host)
        send(tab, "go on here")
        tab.shows("Bring them with the button")
        expect(tab.editor).to_have_text("go on here")
        picture(tab, "files-waiting")
        tab.page.get_by_role("button", name="Bring the files here").click()
        tab.shows("This checkout now matches desktop's")
        assert here.state == there.state

        here.sh("echo mine > mine.txt")
        there.turn(session, "echo 2 >> new.txt")
        tab.get_focus()
        tab.page.get_by_role("button", name="Bring the files here").click()
        tab.shows(re.compile("exist only there.*mine.txt"))
        picture(tab, "files-in-the-way")
        tab.page.get_by_role("button", name="Go on in a new worktree").click()
        expect(tab.page.get_by_role("dialog")).to_have_count(0)
        send(tab, "run: echo 3 >> new.txt")
        wait_until(lambda: (here / "../demo-desktop/new.txt").read_text() == "1\n2\n3\n")
        assert (here / "new.txt").read_text() == "1\n"


def test_the_ci_recipe_carries_both_ways(both, computer, tmp_path, repository):
    there, _, session = both
    there.turn(session, "git switch -qc fix; git commit -qm pushed --allow-empty; git push -q origin fix; echo 1 > x")
    runner = computer("ci")
    runner.environment |= {
        "SESSION_SYNC_REMOTE": str(repository),
        "SESSION_SYNC_KEY": repository.key,
        "SESSION_SYNC_ENCRYPT": "true",
        "PATH": f"{PROGRAM.removesuffix('/session-sync')}:{runner.environment['PATH']}",
        "PYTHONPATH": str(CHECKOUT),
    }
    checkout = Checkout(runner)
    checkout.sh(f"git clone -q --depth 1 --single-branch file://{tmp_path}/source .")
    job = f"from tests.support.logs import *; Session.find(Path({str(runner.home)!r}), {session.id!r}).turn('in CI')"
    script = ["sh", CHECKOUT / "contrib/ci-resume.sh", "refund", "demo", sys.executable, "-c"]
    subprocess.run(
        [*script, f"{job}; open('x', 'a').write('2')"], cwd=checkout.folder, env=runner.environment, check=True
    )
    there.take(session)
    assert there.state == checkout.state and (there / "x").read_text() == "1\n2"
