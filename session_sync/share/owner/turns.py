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
from session_sync.harness.home.home import Home, LogFile
from session_sync.harness.home.registry import HostRequest
from session_sync.harness.logs.log import Log, Logs
from session_sync.harness.logs.windows_home import refuse_home_of_other_system
from session_sync.harness.logs.writer import writing
from session_sync.i18n.messages import Text, sentences, tr
from session_sync.local.folders import Folders
from session_sync.machine.machine import Machine
from session_sync.share.authority import Share, ShareFolder
from session_sync.share.owner.previews import check_grant
from session_sync.share.owner.source import follow_source, outgoing_for, provider_refusal, source_of
from session_sync.share.redaction.redactor import without_deleted
from session_sync.share.sandbox.changes import ViewerWrites
from session_sync.share.sandbox.confined import confined_harness
from session_sync.share.sandbox.decider import turn_refusal
from session_sync.share.wire.messages import SOURCE, Outcome, Request
from session_sync.share.wire.prompts import content_blocks
from session_sync.share.wire.refusals import RefusalError
from session_sync.system import cache
from session_sync.system.files import make_private_folder
from session_sync.system.installation import reinstall_command
from session_sync.system.locks import LockHeldError
from session_sync.system.native import IS_WINDOWS

if TYPE_CHECKING:
    from deepseek_harness import DeepSeekHarness

_WATCH_SECONDS = 0.1
_SERVE_EVERY_SECONDS = 5
_ENDINGS_WRITTEN_BACK = (Code.STEP_LIMIT, Code.CANCELLED)
"""The early endings after which a turn is still kept. A turn that lost its authority leaves nothing in the log."""
_INSTALL_WITH_EXTRA = reinstall_command("share")
_REMEDIES = {
    Code.SDK_MISSING: tr(
        'Install session-sync with its "share" extra, from the URL that you installed it from: {command}',
        command=_INSTALL_WITH_EXTRA,
    ),
    Code.FORK_ENFORCEMENT_FAILED: tr(
        "To get the matching harness release, reinstall session-sync from its original URL: {command}",
        command=_INSTALL_WITH_EXTRA,
    ),
    Code.MODEL_KEY_MISSING: tr(
        "Save an API key in the harness, or put DEEPSEEK_API_KEY=... in the .env file of its home."
    ),
}


class _OwnerSetupError(RefusalError):
    """A refusal that only the owner can put right. The viewer gets the code alone, and the owner the `diagnostic`."""

    def __init__(self, code: Code, message: Text, remedy: Text = "") -> None:
        """Build the owner's diagnostic from `message`. Without a `remedy`, the usual remedy for `code` is used."""
        super().__init__(code)
        self.diagnostic = Diagnostic(code, message, remedy or _REMEDIES.get(code, ""))


def run_prompts(folders: Folders, share_folder: ShareFolder, serve_meanwhile: Callable[[], None]) -> int:
    """Try each waiting prompt of the share once, and return how many were tried.

    Do nothing if another process is running the share's prompts. `serve_meanwhile` is called every few seconds during a
    turn to have the relay served, and must not block.
    """
    tried: set[tuple[str, int]] = set()
    with suppress(LockHeldError), share_folder.turn_lock():
        # We hold the turn lock, so no turn is running. Any unfinished file write, and any prompt whose outcome says
        # RUNNING, was left by a run that died. Record the writes, and end the prompts.
        ViewerWrites(share_folder).after_writing()
        with share_folder.editing() as share:
            for fingerprint, outcome in _open_prompts(share):
                if outcome.code == Code.RUNNING:
                    share_folder.close_prompt(share, fingerprint, outcome, Code.INTERRUPTED)
        while prompt := _next_prompt(share_folder.load(), tried):
            fingerprint, outcome = prompt
            tried.add((fingerprint, outcome.number))
            _Turn(Machine(folders), share_folder, fingerprint, outcome, serve_meanwhile).run()
    return len(tried)


def _next_prompt(share: Share, tried: set[tuple[str, int]]) -> tuple[str, Outcome] | None:
    """Return the next waiting prompt as its viewer's fingerprint and its outcome, or None if all have been tried.

    `tried` has the viewer's fingerprint and the request number of each prompt to skip.
    """
    for fingerprint, outcome in _open_prompts(share):
        if (fingerprint, outcome.number) not in tried:
            return fingerprint, outcome
    return None


def _open_prompts(share: Share) -> list[tuple[str, Outcome]]:
    """List the prompts that wait or run, each as its viewer's fingerprint and its outcome.

    Whoever had a turn longest ago goes first, so that one viewer cannot keep the others waiting.
    """

    def latest_turn_position(fingerprint: str) -> int:
        """Return the position of the viewer's latest turn among the share's turns, or 0 if they had none."""
        return max((outcome.ran_as for outcome in share.viewers[fingerprint].outcomes), default=0)

    viewers = sorted(share.viewers, key=latest_turn_position)
    return [
        (fingerprint, outcome)
        for fingerprint in viewers
        for outcome in share.viewers[fingerprint].outcomes
        if outcome.is_open
    ]


class _Turn:
    """One attempt to run one viewer's prompt, in a confined harness and on a scratch copy of the log.

    The prompt is identified by its viewer's fingerprint and its request number. Its *outcome* is its entry in the
    authority, which is *open* while the prompt waits or runs. Its *target* is `SOURCE` for the shared session itself,
    or the id of a fork.
    """

    def __init__(
        self,
        machine: Machine,
        share_folder: ShareFolder,
        fingerprint: str,
        outcome: Outcome,
        serve_meanwhile: Callable[[], None],
    ) -> None:
        """Prepare the attempt. `serve_meanwhile` is called every few seconds during the turn, to serve the relay."""
        self._machine = machine
        self._share_folder = share_folder
        self._fingerprint = fingerprint
        self._request_number = outcome.number
        self._target = outcome.target
        self._serve_meanwhile = serve_meanwhile
        self._scratch = share_folder.folder / "scratch"
        self._answer_turn = 0
        """The number of the turn that answered the prompt. It is 0 until that turn has been written back."""

    def run(self) -> None:
        """Run the prompt and record its outcome. If the owner is using the session, the prompt stays open instead."""
        # A failure that only the owner can put right is saved in this file, and the next serve reports it.
        diagnostic_path = self._share_folder.folder / "trouble"
        try:
            with ExitStack() as cleanup:
                code = self._run_on_a_copy(cleanup)
            diagnostic_path.unlink(missing_ok=True)
        except RefusalError as refusal:
            code = refusal.code
            if isinstance(refusal, _OwnerSetupError):
                cache.save(diagnostic_path, refusal.diagnostic)
        except LockHeldError:
            code = Code.OWNER_BUSY
        except (MalformedError, OSError):
            code = Code.TURN_FAILED
        with self._share_folder.editing() as share:
            if outcome := share.viewers[self._fingerprint].outcome(self._request_number):
                outcome.turn = self._answer_turn
                # A busy owner only delays the prompt. A prompt that was closed meanwhile keeps the outcome that it has.
                if code == Code.OWNER_BUSY and outcome.is_open:
                    outcome.code = code
                elif outcome.is_open:
                    self._share_folder.close_prompt(share, self._fingerprint, outcome, code)

    def _run_on_a_copy(self, cleanup: ExitStack) -> Code:
        """Run the prompt on a scratch copy of the log, write the new turn back, and return the outcome's code.

        `cleanup` releases the session's lock and deletes the scratch folder afterwards.
        """
        follow_source(self._machine, self._share_folder)
        share = self._share_folder.load()
        self._check_this_machine(share)
        log = self._lock_target_log(share, cleanup)
        shutil.rmtree(self._scratch, ignore_errors=True)
        cleanup.callback(shutil.rmtree, self._scratch, ignore_errors=True)
        scratch_logs = Logs(Home(self._scratch), self._scratch / "index")
        scratch_file = self._copy_to_scratch(log, share, scratch_logs)
        # The guard passes these to the program that it asks for permission at each step of the turn.
        decider_arguments = [str(self._share_folder.folder), self._fingerprint, str(self._request_number)]
        model = log.summary.tail.facts.model
        harness = confined_harness(
            self._scratch, self._machine.home, share, decider_arguments, model, compressed=scratch_file.compressed
        )
        try:
            stop_code = self._run_prompt(harness, log.summary.header.id, share)
        finally:
            harness.close()
            # Record any file write that the turn left unfinished, so that the owner can review it.
            ViewerWrites(self._share_folder).after_writing()
        return self._write_back(log, scratch_logs.read(scratch_file), stop_code)

    def _copy_to_scratch(self, log: Log, share: Share, scratch_logs: Logs) -> LogFile:
        """Copy the log into the scratch harness home, and return the copy's file.

        Deleted messages are blanked in the copy, so that the model cannot repeat them to the viewer.
        """
        # The harness finds a log by the names of its two innermost folders, so the copy's folders get the same names.
        scratch_folder = self._scratch.joinpath("sessions", *Path(log.file.folder).parts[-2:])
        scratch_file = msgspec.structs.replace(log.file, folder=str(scratch_folder))
        make_private_folder(Path(scratch_file.folder))
        if deleted := outgoing_for(self._machine, share, log).deleted:
            with writing(scratch_logs, scratch_file, log.cwd) as writer:
                writer.begin(log.summary.header)
                writer.append(without_deleted(log.rows(0, None), deleted))
        else:
            shutil.copyfile(log.file.path, scratch_file.path)
        return scratch_file

    def _check_this_machine(self, share: Share) -> None:
        """Raise `RefusalError` if the share has used up its turns, or this machine cannot run a confined turn."""
        if share.turns_used >= share.max_turns:
            raise RefusalError(Code.TURN_LIMIT)
        # Windows has other ways to name a file, such as short names, which the guard's path checks do not cover.
        if IS_WINDOWS:
            message = tr("A viewer's prompt did not run: on Windows, a turn cannot be confined to its workspace.")
            raise _OwnerSetupError(
                Code.OWNER_ON_WINDOWS, message, tr("Viewers can still read the session, and import a copy.")
            )
        if not importlib.util.find_spec("deepseek_harness"):
            message = tr("A viewer's prompt did not run: the harness's SDK is not installed.")
            raise _OwnerSetupError(Code.SDK_MISSING, message)
        try:
            self._machine.settings.require_enabled()
            # Refuse a harness home that we cannot write safely, such as a Windows home seen from WSL. Then refuse a
            # workspace that is too private for a viewer's turn.
            refuse_home_of_other_system(self._machine.home)
            check_grant(self._machine, share)
        except UserError as error:
            with_cause = sentences(tr("A viewer's prompt did not run."), error.message)
            raise _OwnerSetupError(Code.SHARE_NOT_WRITABLE, with_cause, error.remedy) from None

    def _lock_target_log(self, share: Share, cleanup: ExitStack) -> Log:
        """Lock the session that the prompt is for until `cleanup` closes, and return its log as read under the lock.

        Raise `RefusalError` if the session is missing, cannot take prompts, or has unfinished work of the owner's.
        """
        machine = self._machine
        target = source_of(machine, share) if self._target == SOURCE else machine.logs.find(self._target)
        if not target:
            raise RefusalError(Code.SOURCE_UNAVAILABLE)
        # The confined harness can continue only a log in the newest session format, which is the last of `FORMATS`.
        if target.file.format != FORMATS[-1]:
            message = tr(
                "A viewer's prompt did not run: the session is in the older format {format}.", format=target.file.format
            )
            raise _OwnerSetupError(
                Code.SHARE_NOT_WRITABLE,
                message,
                tr("Continue the session once in a current harness, which converts it."),
            )
        source = source_of(machine, share)
        # The model provider of both the target and the shared session must be fit for a viewer's turn.
        for checked_log in filter(None, (target, source)):
            if reason := provider_refusal(machine, checked_log):
                raise _OwnerSetupError(
                    Code.SHARE_NOT_WRITABLE,
                    tr("A viewer's prompt did not run: {cause}.", cause=reason),
                    tr("Viewers can still read the session, and import a copy."),
                )
        if self._target != SOURCE and target.file.is_locked():
            # A web host holds a fork's lock even if the owner has only looked at the fork, and that would block the
            # viewer's prompts. Ask the web hosts to release the fork.
            ask_hosts(machine.home.path, [HostRequest("release", self._target)])
        cleanup.enter_context(target.file.lock())
        log = machine.logs.read(target.file)
        facts = log.summary.tail.facts
        # If the owner has an unfinished turn or queued input, the confined harness would run that as part of the
        # viewer's turn. The viewer's prompt waits instead.
        if log.summary.tail.open_turn or facts.queued_turns or facts.queued_steps:
            raise RefusalError(Code.OWNER_BUSY)
        return log

    def _run_prompt(self, harness: "DeepSeekHarness", log_id: str, share: Share) -> Code | None:
        """Start the harness, give it the prompt, and wait for the turn while watching the authority and the time limit.

        Return the code that stopped the turn early, or None if nothing did.
        """
        from deepseek_harness.errors import HarnessError, JsonRpcError

        try:
            harness.start()
        except (HarnessError, OSError):
            message = tr("A viewer's prompt did not run: the harness could not be started with the limits for viewers.")
            raise _OwnerSetupError(Code.FORK_ENFORCEMENT_FAILED, message) from None
        try:
            session = harness.resume_session(log_id)
        except (HarnessError, OSError):
            raise _OwnerSetupError(
                Code.TURN_FAILED,
                tr("A viewer's prompt did not run: the harness could not load the session."),
                tr("Open the session once in the harness yourself."),
            ) from None
        blocks = self._claim_prompt()
        was_rejected = threading.Event()

        def work() -> None:
            """Run the turn, on a thread of its own so that the caller can watch it. Note if the prompt is rejected."""
            with suppress(HarnessError, OSError):
                try:
                    session.run(blocks)
                except JsonRpcError:
                    was_rejected.set()

        worker = threading.Thread(target=work, daemon=True)
        worker.start()
        started = last_served_at = time.monotonic()
        while worker.is_alive():
            if code := self._refusal_now():
                return code
            if time.monotonic() - started > share.max_seconds:
                return Code.TURN_TIMEOUT
            # Keep serving during a long turn, so that new requests, such as a cancellation, still arrive.
            if time.monotonic() > last_served_at + _SERVE_EVERY_SECONDS:
                last_served_at = time.monotonic()
                self._serve_meanwhile()
            worker.join(_WATCH_SECONDS)
        # The first block is the prompt's text, and each further block is an attachment.
        has_attachments = len(blocks) > 1
        if was_rejected.is_set() and has_attachments:
            # The harness decodes attached images first, and rejects the prompt if an image is invalid. No turn has
            # run then, so the prompt does not count against the share's limit of turns.
            self._refund_turn()
            raise RefusalError(Code.ATTACHMENT_REFUSED)
        return self._refusal_now()

    def _claim_prompt(self) -> list[dict[str, Any]]:
        """Mark the prompt as running, count it against the share's limit of turns, and return its content blocks.

        From here on the prompt is never tried again, even if this process dies, so no prompt runs twice.
        """
        with self._share_folder.editing() as share:
            viewer = share.viewers[self._fingerprint]
            outcome = viewer.outcome(self._request_number)
            if not (outcome and outcome.is_open) or share.prompt_refusal(viewer, self._target):
                raise RefusalError(Code.VIEWER_NOT_AUTHORIZED)
            request = msgspec.msgpack.decode(
                self._share_folder.prompt_path(self._fingerprint, self._request_number).read_bytes(), type=Request
            )
            self._share_folder.audit(
                "prompt-started", f"#{self._request_number}", viewer=self._fingerprint, name=viewer.name
            )
            share.turns_used += 1
            outcome.code = Code.RUNNING
            # `ran_as` is the prompt's position among the share's turns. It decides which viewer goes next.
            outcome.ran_as = share.turns_used
        return content_blocks(request, signature(viewer.name, self._fingerprint))

    def _refund_turn(self) -> None:
        """Stop counting this prompt against the share's limit of turns, because the model never answered it."""
        with self._share_folder.editing() as share:
            share.turns_used -= 1

    def _refusal_now(self) -> Code | None:
        """Read the authority again, and return why the turn must stop, or None if it may go on."""
        try:
            return turn_refusal(self._share_folder.load(), self._fingerprint, self._request_number)
        except UserError:
            return Code.TURN_FAILED

    def _write_back(self, log: Log, copy: Log, stop_code: Code | None) -> Code:
        """Append the scratch copy's new turn to the real log, and return the code for the prompt's outcome.

        `stop_code` is what stopped the turn early, if anything did. Nothing is written if no turn ended, if input is
        still queued, or if the viewer has lost their authority.
        """
        before, after = log.summary, copy.summary
        if after.end.turns == before.end.turns:
            return stop_code or Code.TURN_FAILED
        [[last_row]] = copy.rows(after.end.events - 1, after.end.events)
        end_reason = parse(last_row)["data"].get("reason", {})
        # The harness had no API key for the model. That is the owner's fault, so the viewer gets the turn back.
        if "MISSING_CREDENTIAL" in str(end_reason):
            self._refund_turn()
            message = tr("A viewer's prompt did not run: the harness has no API key for the model.")
            raise _OwnerSetupError(Code.MODEL_KEY_MISSING, message)
        # Input that is still queued in the log would run later in the owner's own harness, without the guard.
        facts = after.history.facts
        if facts.queued_turns or facts.queued_steps:
            return stop_code or Code.TURN_FAILED
        # Hold the authority's lock while writing, so that the viewer cannot be revoked between the check and the write.
        with self._share_folder.editing() as share:
            refusal = turn_refusal(share, self._fingerprint, self._request_number)
            # `_ENDINGS_WRITTEN_BACK` lists the reasons for stopping after which the partial turn is still kept.
            if refusal and refusal not in _ENDINGS_WRITTEN_BACK:
                return refusal
            with writing(self._machine.logs, log.file, log.cwd, log) as writer:
                writer.keep(log, before.end.events)
                writer.append(copy.rows(before.end.events, after.end.events))
        # Tell the running web hosts that the session has changed.
        ask_hosts(self._machine.home.path, [HostRequest("refresh", before.header.id)])
        self._answer_turn = after.end.turns
        if stop_code:
            return stop_code
        # A turn that ended as "blocked" without a `stop_code` was stopped because the guard could get no decision.
        if end_reason.get("kind") == "blocked":
            message = tr(
                "A viewer's prompt did not run: the harness asked session-sync for permission, and got no answer."
            )
            raise _OwnerSetupError(Code.FORK_ENFORCEMENT_FAILED, message)
        return Code.ANSWERED if end_reason.get("kind") == "completed" else Code.TURN_FAILED
