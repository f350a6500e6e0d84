"""Runs viewers' prompts, one at a time and each at most once.

A turn runs on a scratch copy of the log while we hold the session's lock, and is written back only
when it has ended. Whenever a run is killed, the owner's log has no trace of a viewer's input.
"""

import importlib.util
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, MalformedError, UserError
from session_sync.harness.companion.hosts import ask_hosts
from session_sync.harness.format.messages import signature
from session_sync.harness.format.rows import FORMATS, parse
from session_sync.harness.home.home import Home
from session_sync.harness.home.registry import HostRequest
from session_sync.harness.logs.log import Log, Logs
from session_sync.harness.logs.windows_home import refuse_windows_home
from session_sync.harness.logs.writer import writing
from session_sync.local.folders import Folders
from session_sync.machine.machine import Machine
from session_sync.share.authority import Share, ShareFolder
from session_sync.share.owner.previews import check_grant
from session_sync.share.owner.source import follow_source, outgoing_for, provider_fault, source_of
from session_sync.share.redaction.redactor import without_deleted
from session_sync.share.sandbox.changes import ViewerWrites
from session_sync.share.sandbox.confined import confined_harness
from session_sync.share.sandbox.decider import turn_refusal
from session_sync.share.wire.messages import SOURCE, Outcome, Request
from session_sync.share.wire.prompts import content_blocks
from session_sync.share.wire.refusals import RefusalError
from session_sync.system import cache
from session_sync.system.files import make_private_folder
from session_sync.system.locks import LockHeldError
from session_sync.system.native import IS_WINDOWS

if TYPE_CHECKING:
    from deepseek_harness import DeepSeekHarness

_WATCH_SECONDS = 0.1
_LOOK_IN_SECONDS = 5
_STILL_WRITTEN = (Code.STEP_LIMIT, Code.CANCELLED)
"""A turn that ended for want of authority leaves nothing in the log."""
_REMEDIES = {
    Code.SDK_MISSING: "Install session-sync with its extra: pipx install --force '.[share]'",
    Code.FORK_ENFORCEMENT_FAILED: "Install the harness release that the extra names: pipx install --force '.[share]'",
    Code.MODEL_KEY_MISSING: "Save a key in the harness, or put DEEPSEEK_API_KEY=... in the .env file of its home.",
}


class _OwnerSetupError(RefusalError):
    """The viewer gets the code alone. The cause is for the owner."""

    def __init__(self, code: Code, cause: str, remedy: str = "") -> None:
        super().__init__(code)
        self.trouble = Diagnostic(code, f"A viewer's prompt did not run: {cause}", remedy or _REMEDIES.get(code, ""))


def run_prompts(folders: Folders, file: ShareFolder, look_in: Callable[[], None]) -> int:
    """Returns how many were dealt with. `look_in` has the relay served meanwhile, and must not block."""
    tried: set[tuple[str, int]] = set()
    with suppress(LockHeldError), file.turn_lock():
        ViewerWrites(file).after_writing()
        with file.editing() as share:
            for fingerprint, outcome in _open_prompts(share):
                if outcome.code == Code.RUNNING:
                    file.close_prompt(share, fingerprint, outcome, Code.INTERRUPTED)
        while waiting := [each for each in _open_prompts(file.load()) if (each[0], each[1].number) not in tried]:
            fingerprint, outcome = waiting[0]
            tried.add((fingerprint, outcome.number))
            _Turn(Machine(folders), file, fingerprint, outcome, look_in).run()
    return len(tried)


def _open_prompts(share: Share) -> list[tuple[str, Outcome]]:
    """Whoever had a turn longest ago goes first, so that one viewer cannot keep the others waiting."""

    def last_served(fingerprint: str) -> int:
        return max((each.ran_as for each in share.viewers[fingerprint].outcomes), default=0)

    viewers = sorted(share.viewers, key=last_served)
    return [(each, outcome) for each in viewers for outcome in share.viewers[each].outcomes if outcome.is_open]


class _Turn:
    def __init__(
        self, machine: Machine, file: ShareFolder, fingerprint: str, outcome: Outcome, look_in: Callable[[], None]
    ) -> None:
        self._machine = machine
        self._file = file
        self._fingerprint = fingerprint
        self._number = outcome.number
        self._target = outcome.target
        self._look_in = look_in
        self._scratch = file.folder / "scratch"
        self._turn = 0

    def run(self) -> None:
        trouble = self._file.folder / "trouble"
        try:
            with ExitStack() as stack:
                code = self._carry_out(stack)
            trouble.unlink(missing_ok=True)
        except RefusalError as refusal:
            code = refusal.code
            if isinstance(refusal, _OwnerSetupError):
                cache.save(trouble, refusal.trouble)
        except LockHeldError:
            code = Code.OWNER_BUSY
        except (MalformedError, OSError):
            code = Code.TURN_FAILED
        with self._file.editing() as share:
            if outcome := share.viewers[self._fingerprint].outcome(self._number):
                outcome.turn = self._turn
                if code == Code.OWNER_BUSY and outcome.is_open:
                    outcome.code = code
                elif outcome.is_open:
                    self._file.close_prompt(share, self._fingerprint, outcome, code)

    def _carry_out(self, stack: ExitStack) -> Code:
        follow_source(self._machine, self._file)
        share = self._file.load()
        self._check_this_machine(share)
        log = self._take_log(share, stack)
        shutil.rmtree(self._scratch, ignore_errors=True)
        stack.callback(shutil.rmtree, self._scratch, ignore_errors=True)
        copies = Logs(Home(self._scratch), self._scratch / "index")
        copy = msgspec.structs.replace(
            log.file, folder=str(self._scratch / "sessions" / Path(*Path(log.file.folder).parts[-2:]))
        )
        make_private_folder(Path(copy.folder))
        if deleted := outgoing_for(self._machine, share, log).deleted:
            with writing(copies, copy, log.cwd) as writer:
                writer.begin(log.summary.header)
                writer.append(without_deleted(log.rows(0, None), deleted))
        else:
            shutil.copyfile(log.file.path, copy.path)
        arguments = [str(self._file.folder), self._fingerprint, str(self._number)]
        model = log.summary.tail.facts.model
        harness = confined_harness(
            self._scratch, self._machine.home, share, arguments, model, compressed=copy.compressed
        )
        try:
            code = self._converse(harness, log.summary.header.id, share)
        finally:
            harness.close()
            ViewerWrites(self._file).after_writing()
        return self._write_back(log, copies.read(copy), code)

    def _check_this_machine(self, share: Share) -> None:
        if share.turns_used >= share.max_turns:
            raise RefusalError(Code.TURN_LIMIT)
        if IS_WINDOWS:
            cause = "its guard does not know Windows's streams, short names and drives."
            raise _OwnerSetupError(
                Code.OWNER_ON_WINDOWS, cause, "Viewers can still read the session, and import a copy."
            )
        if not importlib.util.find_spec("deepseek_harness"):
            raise _OwnerSetupError(Code.SDK_MISSING, "the harness's SDK is not installed.")
        try:
            self._machine.settings.require_enabled()
            refuse_windows_home(self._machine.home)
            check_grant(self._machine, share)
        except UserError as problem:
            raise _OwnerSetupError(Code.SHARE_NOT_WRITABLE, problem.message, problem.remedy) from None

    def _take_log(self, share: Share, stack: ExitStack) -> Log:
        machine = self._machine
        found = source_of(machine, share) if self._target == SOURCE else machine.logs.find(self._target)
        if not found:
            raise RefusalError(Code.SOURCE_UNAVAILABLE)
        if found.file.format != FORMATS[-1]:
            cause = f"the session is in format {found.file.format}, which the confined harness cannot continue."
            raise _OwnerSetupError(
                Code.SHARE_NOT_WRITABLE, cause, "Continue it once in a current harness, which converts it."
            )
        source = source_of(machine, share)
        for each in filter(None, (found, source)):
            if fault := provider_fault(machine, each):
                raise _OwnerSetupError(
                    Code.SHARE_NOT_WRITABLE, f"{fault}.", "Viewers can still read it, and import a copy."
                )
        if self._target != SOURCE and found.file.is_locked():
            # Merely looking at a viewer's fork should not stop it for as long as dsh web runs.
            ask_hosts(machine.home.path, [HostRequest("release", self._target)])
        stack.enter_context(found.file.lock())
        log = machine.logs.read(found.file)
        facts = log.summary.tail.facts
        # The owner's own unfinished work must not be used up by a confined turn.
        if log.summary.tail.open_turn or facts.queued_turns or facts.queued_steps:
            raise RefusalError(Code.OWNER_BUSY)
        return log

    def _converse(self, harness: "DeepSeekHarness", log_id: str, share: Share) -> Code | None:
        """Returns the code that cut the turn short, if one did."""
        from deepseek_harness.errors import HarnessError, JsonRpcError

        try:
            harness.start()
        except (HarnessError, OSError):
            raise _OwnerSetupError(Code.FORK_ENFORCEMENT_FAILED, "the harness did not start with its guard.") from None
        try:
            session = harness.resume_session(log_id)
        except (HarnessError, OSError):
            raise _OwnerSetupError(
                Code.TURN_FAILED, "the harness could not load the session.", "Open it once yourself."
            ) from None
        blocks, was_rejected = self._claim(), threading.Event()

        def work() -> None:
            with suppress(HarnessError, OSError):
                try:
                    session.run(blocks)
                except JsonRpcError:
                    was_rejected.set()

        worker = threading.Thread(target=work, daemon=True)
        worker.start()
        started = next_look = time.monotonic()
        while worker.is_alive():
            if code := self._refusal_now():
                return code
            if time.monotonic() - started > share.max_seconds:
                return Code.TURN_TIMEOUT
            if time.monotonic() > next_look + _LOOK_IN_SECONDS:
                next_look = time.monotonic()
                self._look_in()
            worker.join(_WATCH_SECONDS)
        if was_rejected.is_set() and len(blocks) > 1:
            # The harness decodes an image before it takes the prompt.
            self._refund()
            raise RefusalError(Code.ATTACHMENT_REFUSED)
        return self._refusal_now()

    def _claim(self) -> list[dict[str, Any]]:
        """From here on the prompt counts as run, whatever happens."""
        with self._file.editing() as share:
            viewer = share.viewers[self._fingerprint]
            outcome = viewer.outcome(self._number)
            if not (outcome and outcome.is_open) or share.prompt_refusal(viewer, self._target):
                raise RefusalError(Code.VIEWER_NOT_AUTHORIZED)
            request = msgspec.msgpack.decode(
                self._file.prompt_path(self._fingerprint, self._number).read_bytes(), type=Request
            )
            self._file.audit("prompt-started", f"#{self._number}", viewer=self._fingerprint, name=viewer.name)
            share.turns_used += 1
            outcome.code, outcome.ran_as = Code.RUNNING, share.turns_used
        return content_blocks(request, signature(viewer.name, self._fingerprint))

    def _refund(self) -> None:
        with self._file.editing() as share:
            share.turns_used -= 1

    def _refusal_now(self) -> Code | None:
        try:
            return turn_refusal(self._file.load(), self._fingerprint, self._number)
        except UserError:
            return Code.TURN_FAILED

    def _write_back(self, log: Log, copy: Log, code: Code | None) -> Code:
        before, after = log.summary, copy.summary
        if after.end.turns == before.end.turns:
            return code or Code.TURN_FAILED
        [[last_row]] = copy.rows(after.end.events - 1, after.end.events)
        reason = parse(last_row)["data"].get("reason", {})
        if "MISSING_CREDENTIAL" in str(reason):
            self._refund()
            raise _OwnerSetupError(Code.MODEL_KEY_MISSING, "the harness has no model key.")
        facts = after.history.facts
        if facts.queued_turns or facts.queued_steps:
            return code or Code.TURN_FAILED
        # Under the authority's lock, so that a revocation comes wholly before or after.
        with self._file.editing() as share:
            if (refusal := turn_refusal(share, self._fingerprint, self._number)) and refusal not in _STILL_WRITTEN:
                return refusal
            with writing(self._machine.logs, log.file, log.cwd, log) as writer:
                writer.keep(log, before.end.events)
                writer.append(copy.rows(before.end.events, after.end.events))
        ask_hosts(self._machine.home.path, [HostRequest("refresh", before.header.id)])
        self._turn = after.end.turns
        if not code and reason.get("kind") == "blocked":
            raise _OwnerSetupError(Code.FORK_ENFORCEMENT_FAILED, "the guard got no answer from session-sync.")
        return code or (Code.ANSWERED if reason.get("kind") == "completed" else Code.TURN_FAILED)
