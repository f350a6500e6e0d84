"""Defines `share serve`, which serves the owner's shares once, or keeps serving them in the foreground."""

import threading
from contextlib import suppress
from typing import Annotated

import typer
from msgspec.structs import replace

from session_sync.actions.sync import run_problem_command
from session_sync.cli.command import can_ask, command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Result, plain_text
from session_sync.cli.output.report import share_notices
from session_sync.cli.questions import ask, parse_yes_or_no
from session_sync.errors.exceptions import ExitCode, UserError
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, tr, tr_plural
from session_sync.share.authority import ShareFolder
from session_sync.share.owner.decisions import set_admission
from session_sync.share.owner.hosting import serve_and_run_prompts, serve_until_done
from session_sync.share.owner.status import JoinRequest
from session_sync.share.wire.messages import Admission
from session_sync.system import clock
from session_sync.text.formatting import local_time


@command
def serve_(
    context: CommandContext,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep running until stopped, and ask whether to admit each new viewer.")
    ] = False,
    no_turns: Annotated[bool, typer.Option("--no-turns", help="Leave prompts queued.")] = False,
    background: Annotated[bool, typer.Option(hidden=True)] = False,
) -> Result:
    """Fetch viewers' requests, run their prompts, and publish new turns. Every sync does this too."""
    if watch:
        return _watch(context, runs_turns=not no_turns)
    # If a person reads the output, the fingerprints in the printed join requests count as shown to the owner.
    is_watched = not (background or context.is_quiet)
    serve_round = serve_and_run_prompts(
        context.folders, runs_turns=not no_turns, is_watched=is_watched, is_background=background
    )
    served = serve_round.done
    summary = _summary(served.shares, serve_round.prompts)
    attention_lines = share_notices(served)
    # Run the user's `on_problem` command only if the lines say something that has not been reported before.
    if serve_round.is_news and attention_lines:
        command_error = run_problem_command(context.folders, plain_text(attention_lines).strip())
        if command_error:
            attention_lines.append(command_error)
    if served.failures:
        exit_code = ExitCode.FAILED
    elif served.notices:
        # `notices` are problems that only the owner can fix.
        exit_code = ExitCode.NEEDS_USER
    else:
        exit_code = ExitCode.DONE
    return Result(served, [summary], errors=attention_lines, exit_code=exit_code, is_news=serve_round.is_news)


def _summary(share_count: int, prompt_count: int) -> Text:
    """Say how many shares and prompts were served."""
    if not prompt_count:
        return tr_plural("Served {count} share.", "Served {count} shares.", share_count)
    return tr(
        "Served {shares} and {prompts}. See: {command}",
        shares=tr_plural("{count} share", "{count} shares", share_count),
        prompts=tr_plural("{count} prompt", "{count} prompts", prompt_count),
        command=own_command("share", "audit", "SHARE"),
    )


def _watch(context: CommandContext, *, runs_turns: bool) -> Result:
    """Serve the shares again and again, until no share is live. With `runs_turns`, also run viewers' prompts.

    After each round, print the lines on problems and join requests that the previous round did not have. At a
    terminal, ask the owner about each join request instead, one request at a time.
    """
    context.print_now(tr("Serving your shares. Press Ctrl+C to stop serving; the sessions stay shared."))
    last_notices: list[Block] = []
    asked: set[JoinRequest] = set()
    question_thread = threading.Thread()
    for serve_round in serve_until_done(context.folders, runs_turns=runs_turns):
        # `done` is the result of this round's serving. Its `waiting` has the unanswered join requests.
        all_notices = share_notices(serve_round.done)
        # At a terminal, a join request gets a question instead of a printed line.
        notices = share_notices(replace(serve_round.done, waiting=[])) if can_ask(context) else all_notices
        context.print_now(*(line for line in notices if line not in last_notices))
        last_notices = notices
        if serve_round.prompts:
            context.print_now(
                tr_plural(
                    "{time}: dealt with {count} prompt.",
                    "{time}: dealt with {count} prompts.",
                    serve_round.prompts,
                    time=local_time(clock.now()),
                )
            )
        # Run the user's `on_problem` command only for something that has not been reported before (`is_news`).
        if serve_round.is_news and all_notices:
            run_problem_command(context.folders, plain_text(all_notices).strip())
        new_requests = [join_request for join_request in serve_round.done.waiting if join_request not in asked]
        if new_requests and can_ask(context) and not question_thread.is_alive():
            asked.add(new_requests[0])
            # The question runs in a thread, so that the other viewers are served while it waits for an answer.
            question_thread = threading.Thread(target=_ask_to_admit, args=(context, new_requests[0]), daemon=True)
            question_thread.start()
    # A problem that remains after the last round makes the command fail, because no later round will retry it.
    return Result({}, [tr("You share nothing now.")], exit_code=ExitCode.FAILED if last_notices else ExitCode.DONE)


def _ask_to_admit(context: CommandContext, join_request: JoinRequest) -> None:
    """Ask the owner about a join request, and record a yes or a no. Any other answer leaves it waiting."""
    context.print_now(
        tr(
            '"{name}" asks to join "{title}", with the key fingerprint {fingerprint}.',
            name=join_request.name,
            title=join_request.title,
            fingerprint=join_request.fingerprint,
        ),
        tr(
            "Anybody with the link can give that name, so check that this is the fingerprint that your viewer told you."
        ),
    )
    with suppress(typer.Abort):
        answer = ask(tr("Admit them? (y, n, or Enter for later)"), default="")
        is_admitted = parse_yes_or_no(answer)
        if is_admitted is None:
            approve_command = own_command("share", "approve", join_request.share[:8], join_request.fingerprint)
            context.print_now(tr("They are still waiting. To admit them: {command}", command=approve_command))
            return
        if is_admitted:
            admission, confirmation = Admission.ADMITTED, tr('Admitted "{name}".', name=join_request.name)
        else:
            admission, confirmation = Admission.REFUSED, tr('Refused "{name}".', name=join_request.name)
        try:
            set_admission(ShareFolder(context.folders.shares / join_request.share), join_request.fingerprint, admission)
            context.print_now(confirmation)
        except UserError as error:
            context.print_now(error.message)
