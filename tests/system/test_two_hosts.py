"""One conversation on two real web hosts, with long turns, approvals, suspends, kills and network cuts."""

import os
import random
import re
import signal
import time
import uuid
from contextlib import ExitStack

import pytest

from tests.support.fake_model import FakeModel, Reply, call
from tests.support.harness import converse
from tests.support.logs import FULL_ACCESS
from tests.support.servers import HttpServer, wait_until
from tests.support.web import WebHost, obey

pytestmark = pytest.mark.slow

REFUSED = "session-sync/behind"


@pytest.fixture
def model():
    with FakeModel(obey) as fake:
        yield fake


@pytest.fixture
def session(desktop, laptop, model):
    made = desktop.register().session(converse(desktop, model, "first"))
    desktop.run("add", made.id)
    laptop.register().sync()
    for each in (desktop, laptop):
        each.run("companion", "install")
    return made


def announced(repository, session):
    """What each machine's work in the session waits for, by host name."""
    records = repository.table("machines").values()
    return {each["host"]: each["running"][session.id]["work"]["waiting"] for each in records if each.get("running")}


def test_a_short_turn_costs_one_push_and_any_other_at_most_three(session, desktop, repository, model):
    with WebHost(desktop, model) as host:
        host.with_companion().turn(session, "warm up")
        wait_until(lambda: repository.prompts(session)[-1] == "warm up")
        for prompt, states, pushes in (
            ("short", [], 1),
            ("slow: 6", [None], 2),
            ("ask after: 4", [None, "approval"], 3),
        ):
            before = repository.commits
            host.prompt(session.id, prompt)
            for state in states:
                wait_until(lambda state=state: announced(repository, session) == {"desktop": state})
            if "approval" in states:
                host.call("session/cancel", sessionId=session.id)
            wait_until(lambda prompt=prompt: repository.prompts(session)[-1] == prompt)
            time.sleep(4)
            assert (repository.commits - before, announced(repository, session)) == (pushes, {})


@pytest.mark.parametrize(("prompt", "waiting"), [("job: sleep 6", "job"), ("subagent: slow: 6", "subagent")])
def test_background_work_is_announced_until_it_ends(session, desktop, repository, model, prompt, waiting):
    session.set_permissions(*FULL_ACCESS)  # The harness's sandbox for shell commands does not work on every machine.
    with WebHost(desktop, model) as host:
        host.with_companion().prompt(session.id, prompt)
        wait_until(lambda: announced(repository, session) == {"desktop": waiting})
        wait_until(lambda: announced(repository, session) == {})


def test_a_question_is_announced(session, desktop, repository, model):
    question = {"id": "q", "question": "Which one?", "options": [{"label": "This"}, {"label": "That"}]}
    model.router = lambda request: (
        call("ask_user_question", questions=[question]) if request.body.get("tools") else Reply("x")
    )
    with WebHost(desktop, model) as host:
        host.with_companion().prompt(session.id, "ask me")
        wait_until(lambda: announced(repository, session) == {"desktop": "answer"})


def test_every_way_to_run_the_agent_is_refused_and_leaves_no_row(session, desktop, laptop, repository, model):
    calls = [
        lambda host: host.command(session.id, "/plan go"),
        lambda host: host.command(session.id, "/compact"),
        lambda host: host.call("goals/create", None, agentId=session.id, request={"objective": "Win"}),
        lambda host: host.call("userQuestions/answer", None, agentId=session.id, callId="c", answer={"answers": []}),
        lambda host: host.call("session/updateQueue", sessionId=session.id, itemId="i", action={"kind": "steer"}),
    ]
    with WebHost(laptop, model) as host:
        host.with_companion()
        for number, make_call in enumerate(calls):
            with session.locked():
                session.begin_turn(f"slow {number}").append(("approval/asked", {"id": "a", "toolName": "bash"}))
                desktop.sync()
                laptop.sync()
                rows = laptop.session(session).rows
                with pytest.raises(AssertionError, match="desktop is still at work"):
                    make_call(host)
                assert laptop.session(session).rows == rows
                session.append(("approval/decided", {"id": "a", "outcome": "rejected"})).end_turn()


def test_a_stopped_turns_queue_makes_way_and_its_text_comes_back(session, desktop, laptop, repository, model):
    with WebHost(laptop, model) as host:
        host.with_companion().prompt(session.id, "slow: 60")
        model.wait_for("slow: 60", session.id)
        host.prompt(session.id, "queued behind it")
        host.call("session/cancel", sessionId=session.id)
        wait_until(lambda: repository.prompts(session)[-1] == "slow: 60")
        desktop.sync()
        desktop.session(session).turn("on the desktop")
        desktop.sync()
        laptop.sync()
        assert laptop.session(session).prompts[-1] == "on the desktop"
        assert host.page(shown=session.id)["returnedPrompts"] == "queued behind it"


class Seat:
    """A computer with its own web host, and its own way to the repository, which can be cut."""

    def __init__(self, computer, repository, model, stack):
        self.computer, self.model, self.stack = computer, model, stack
        folder = computer.root / "server"
        folder.mkdir()
        self.server = HttpServer(folder)
        stack.callback(self.server.close)
        computer.environment |= self.server.environment()
        computer.run("init", self.server.url(repository))
        computer.run("companion", "install")
        self.start()

    def start(self):
        self.host = self.stack.enter_context(WebHost(self.computer, self.model)).with_companion()

    def insist(self, session_id, text):
        """Send a prompt or a slash command, and again if it is refused. Return whether it was refused."""
        send = self.host.command if text.startswith("/") else self.host.prompt
        try:
            send(session_id, text)
        except AssertionError as error:
            assert REFUSED in str(error)
            send(session_id, text)
            return True
        return False

    def said(self):
        return " ".join(prompt for each in self.computer.sessions() for prompt in each.all_prompts)

    def is_idle(self):
        return not any(item["running"] for item in self.host.call("session/list", "_request")["items"])


class Episode:
    """One computer starts work, something may go wrong, and five seconds later the user prompts on the other."""

    def __init__(self, rng, seats, session_id, number, mishap):
        self.rng, self.session_id, self.mishap = rng, session_id, mishap
        self.first, self.second = rng.sample(seats, 2)
        self.work = rng.choice(["slow: 9", "slow: 14", "ask after: 0", "ask after: 3"] + ["short"] * (mishap == "none"))
        self.marks = f"first-{number}.", f"second-{number}."
        self.is_killed = mishap.startswith("kill")

    def play(self):
        rng, first, second = self.rng, self.first, self.second
        assert not first.insist(self.session_id, f"{rng.choice(['', '/plan '])}{self.marks[0]} {self.work}")
        time.sleep(5.2)
        self._go_wrong()
        prompt = f"{rng.choice(['', '/plan '])}{self.marks[1]} {rng.choice(['short', 'slow: 6'])}"
        knows_of_work = self.work != "short" and self.mishap not in ("cut", "kill and restart")
        assert second.insist(self.session_id, prompt) == knows_of_work, (self.mishap, self.work, self.marks)
        time.sleep(rng.uniform(0, 3))
        if self.mishap == "suspend":
            first.host.signal(signal.SIGCONT)
        elif self.mishap == "kill":
            first.start()
        if self.work.startswith("ask") and not self.is_killed:
            first.host.call("session/cancel", sessionId=self.session_id)
        wait_until(lambda: first.is_idle() and second.is_idle())
        second.server.failures_to_come = 0
        time.sleep(1)

    def _go_wrong(self):
        if self.mishap == "suspend":
            self.first.host.signal(signal.SIGSTOP)
        elif self.mishap == "cut":
            self.second.server.failures_to_come = 10**6
        elif self.is_killed:
            self.first.host.kill()
        if self.mishap == "kill and restart":
            self.first.start()
            self.first.computer.run("hook", "after")


@pytest.mark.parametrize("seed", os.environ.get("SEEDS", "1").split())
def test_no_conflict_arises_online_and_no_turn_is_lost(session, desktop, laptop, repository, model, seed):
    rng = random.Random(seed)
    # Every mishap happens. The seed decides with which work, on which computer, and in which order.
    mishaps = rng.sample(["none", "none", "none", "suspend", "kill", "kill and restart", "cut"], 7)
    with ExitStack() as stack:
        seats = [Seat(each, repository, model, stack) for each in (desktop, laptop)]
        expected = {seat: set() for seat in seats}
        for number, mishap in enumerate(mishaps):
            episode = Episode(rng, seats, session.id, number, mishap)
            episode.play()
            # Only a computer that was offline may have a conflict, for which a sync exits with 3.
            for seat in seats * 2:
                seat.computer.sync(code=None if mishap == "cut" else 0)
            if mishap == "cut":
                rng.choice(seats).computer.run("resolve", session.id)
                for seat in seats * 2:
                    seat.computer.sync(code=None)
            else:
                assert episode.marks[1] in " ".join(episode.first.computer.session(session).prompts), mishap
            assert not any(path.startswith("conflicts/") for path in repository.files()), mishap
            # A turn that was never closed is not sent, so it stays on the computer that ran it.
            expected[episode.first].update(episode.marks)
            expected[episode.second].update(episode.marks[1:] if episode.is_killed else episode.marks)
            for seat in seats:
                assert set(seat.computer.states().values()) == {"synced"}, mishap
                assert expected[seat] <= set(re.findall(r"\w+-\d\.", seat.said())), mishap


def test_another_command_does_not_count_as_sending_again(session, desktop, laptop, repository, model):
    with WebHost(laptop, model) as host, session.locked():
        host.with_companion()
        session.begin_turn("long job")
        desktop.sync()
        with pytest.raises(AssertionError, match="still at work"):
            host.prompt(session.id, "hello")
        with pytest.raises(AssertionError, match="still at work"):
            host.command(session.id, "/export")
        host.command(session.id, "/export")
        laptop.sync()
        session.end_turn()
        desktop.sync()
    assert repository.prompts(session)[-1] == "long job"


def test_a_prompt_for_a_subagent_is_announced(session, desktop, repository, model):
    with WebHost(desktop, model) as host:
        host.with_companion().prompt(session.id, "subagent: short")
        child = wait_until(lambda: next((each for each in desktop.sessions() if each.id != session.id), None))
        wait_until(lambda: child.prompts and repository.holds("subagent: short") and not announced(repository, session))
        time.sleep(3)  # The subagent's report starts one more turn in the session.
        ids = {"parentSessionId": session.id, "childSessionId": child.id, "requestId": str(uuid.uuid4())}
        content = [{"type": "text", "text": "slow: 7"}]
        host.call("subagents/prompt", **ids, mode="continuable", delivery="queue", content=content)
        assert wait_until(lambda: announced(repository, session)) == {"desktop": "subagent"}
        wait_until(lambda: not announced(repository, session))
