"""Scratch computers that run the real command line."""

import io
import json
import os
import select
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from session_sync.cli.main import run
from tests.support.logs import Session
from tests.support.pseudo_locale import checked_for_english, english_phrases_in, pseudo_locale, without_dots

CHECKOUT = Path(__file__).parents[2]
PROGRAM = str(Path(sys.executable).with_name("session-sync"))
IS_WINDOWS = sys.platform == "win32"
COMMAND = [sys.executable, "-m", "session_sync"] if IS_WINDOWS else [PROGRAM]
UNPACKED = "PKG_NATIVE_CACHE_PATH"
_OF_WINDOWS = (
    "SYSTEMROOT COMSPEC PATHEXT TEMP PROCESSOR_ARCHITECTURE USERNAME WINEUSERNAME NODE_OPTIONS PYTHONPYCACHEPREFIX"
)
_FILES_WITH_MESSAGES = ("state.json", "health.json", "board.json", "sharing.json", "journal/*")
_INHERITED = ["PATH", UNPACKED, *(_OF_WINDOWS.split() if IS_WINDOWS else [])]


@dataclass
class Output:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    def __contains__(self, words):
        return words in self.text


class Computer:
    def __init__(self, root, name):
        self.name = name
        self.root = Path(root, name)
        self.home = self.root / ".dsh"
        self.own = self.root / "session-sync"
        self.project = self.root / "code" / "demo"
        self.project.mkdir(parents=True, exist_ok=True)
        self.launcher = []
        self.environment = {
            "HOME": str(self.root),
            "DSH_HOME": str(self.home),
            "SESSION_SYNC_HOME": str(self.own),
            # Most tests look into the repository.
            "SESSION_SYNC_ENCRYPT": "false",
            **{name: os.environ[name] for name in _INHERITED if name in os.environ},
            **({"USERPROFILE": str(self.root)} if IS_WINDOWS else {}),
        }

    def run(self, *arguments, code=0):
        """In this process, which is quick. `code` is the expected exit code, or None for any."""
        out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True) for _ in range(2))
        with (
            mock.patch.dict(os.environ, self.environment, clear=True),
            pseudo_locale(),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            status = run([str(argument) for argument in arguments])
        printed, errors = out.buffer.getvalue().decode(), err.buffer.getvalue().decode()
        if "--json" in arguments or "hook" in arguments:
            assert printed == without_dots(printed), "JSON must be in English whatever the locale"
        else:
            printed = checked_for_english(printed)
        self._check_that_no_sentence_is_stored()
        return _checked(Output(status, printed, checked_for_english(errors)), code)

    def _check_that_no_sentence_is_stored(self):
        for name in _FILES_WITH_MESSAGES:
            for path in self.own.glob(name):
                with suppress(OSError):
                    stored = path.read_bytes().decode(errors="replace")
                    assert stored == without_dots(stored) and not english_phrases_in(stored), f"{path}: {stored}"

    def start(self, *arguments):
        pipe = subprocess.PIPE
        command = [*self.launcher, *COMMAND, *map(str, arguments)]
        return subprocess.Popen(command, env=self.environment, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)

    def spawn(self, *arguments, code=0):
        """As a process of its own."""
        process = self.start(*arguments)
        out, err = process.communicate(timeout=300)
        return _checked(Output(process.returncode, out.decode(), err.decode()), code)

    def json(self, *arguments, code=0):
        return json.loads(self.run(*arguments, "--json", code=code).out)

    def join(self, remote, key=None):
        key = key or getattr(remote, "key", None)
        with mock.patch.dict(self.environment, {"SESSION_SYNC_KEY": key} if key else {}):
            self.run("init", remote, "--host", self.name)
        self.run("workspace", "add", self.project)
        return self

    def sync(self, *arguments, code=0):
        return self.run("sync", *arguments, code=code)

    def states(self):
        return {each["id"]: each["state"] for each in self.json("status", code=None)["sessions"]}

    def session(self, id):
        return Session.find(self.home, getattr(id, "id", id))

    def sessions(self):
        return [self.session(Session(path).id) for path in sorted(self.home.glob("sessions/*/*/session*.jsonl*"))]

    def chat(self, *prompts, id=None, **options):
        session = Session.create(self.home, options.pop("cwd", self.project), id, **options)
        for prompt in prompts:
            session.turn(prompt)
        return session

    def share(self, *prompts, **options):
        """A new session, added and sent."""
        session = self.chat(*prompts, **options)
        self.run("add", "--", session.id)
        return session

    @property
    def registry_file(self):
        return self.home / "storages" / "workspace.json"

    @property
    def registry(self):
        return json.loads(self.registry_file.read_bytes())

    @property
    def archived(self):
        return set(self.registry["global"]["archivedSessionIds"])

    def register(self, title="demo", path=None):
        """Add or rename a workspace, as the web interface does."""
        if self.registry_file.exists():
            registry = self.registry
        else:
            lists = {"initialized": True, "workspaceIds": [], "archivedSessionIds": [], "pinnedSessionIds": []}
            registry = {"unit": {"name": "workspace", "version": 2}, "global": lists, "tables": {"workspaces": {}}}
        path = str(path or self.project)
        Path(path).mkdir(parents=True, exist_ok=True)
        key = str(uuid.uuid5(uuid.NAMESPACE_URL, path))
        times = dict.fromkeys(("createdAt", "updatedAt"), "2026-01-01T00:00:00.000Z")
        registry["tables"]["workspaces"].setdefault(key, {"path": path, "sessionIds": [], **times})["title"] = title
        registry["global"]["workspaceIds"] = list(registry["tables"]["workspaces"])
        self._save_registry(registry)
        return self

    def archive(self, session, archived=True):
        registry, id = self.registry, getattr(session, "id", session)
        registry["global"]["archivedSessionIds"] = sorted(self.archived | {id} if archived else self.archived - {id})
        self._save_registry(registry)

    @property
    def pinned(self):
        return self.registry["global"]["pinnedSessionIds"]

    def pin(self, *sessions):
        registry = self.registry
        registry["global"]["pinnedSessionIds"] = [each.id for each in sessions]
        self._save_registry(registry)

    def _save_registry(self, registry):
        self.registry_file.parent.mkdir(parents=True, exist_ok=True)
        temporary = self.registry_file.with_suffix(".tmp")
        temporary.write_text(json.dumps(registry))
        temporary.replace(self.registry_file)


def _checked(output, code):
    assert "Traceback" not in output.err, output.err
    assert "a bug in session-sync" not in output.text or os.environ.get("BUGS_ARE_PLANTED"), output.text
    assert code in (None, output.code), f"exit code {output.code}:\n{output.text}"
    return output


def at_a_terminal(computer, *arguments, typed=None, after=None, then=b"", program=PROGRAM):
    """With `after`, the typing waits for those words. `then` is typed at the first question with a yes or no."""
    ours, theirs = os.openpty()
    os.write(ours, b"" if after else typed or b"")
    keys = theirs if typed else subprocess.DEVNULL
    environment = computer.environment | {"TERM": "xterm", "COLUMNS": "100", "LANG": "C.UTF-8"}
    with (
        subprocess.Popen(
            [program, *arguments], env=environment, stdin=keys, stdout=theirs, stderr=theirs, start_new_session=True
        ) as process,
        open(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        shown = b""
        try:
            while select.select([screen], [], [], 40)[0] and (data := screen.read(4096)):
                shown += data
                if after and after.encode() in shown:
                    time.sleep(0.5)  # What is typed before the echo is off gets thrown away.
                    after = not os.write(ours, typed)
                if then and b"[Y/n]" in shown:
                    then = not os.write(ours, then)
        except OSError:
            process.wait()
        assert process.poll() is not None or process.kill(), f"It waits for more input:\n{shown.decode()}"
    return shown.decode()


def snapshot(folder):
    """Every file's content, to show that nothing changed. Locks are empty and do not count."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".lock"}


@contextmanager
def running(computer, *arguments):
    with computer.start(*arguments) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, words):
    seen = b""
    while words.encode() not in seen:
        line = process.stdout.readline()
        assert line, process.stderr.read()
        seen += line
    return seen.decode()
