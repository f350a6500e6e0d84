"""`share serve`: once, or in the foreground."""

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
from session_sync.errors.exceptions import ExitCode, UserError
from session_sync.machine.lookup import fold_text
from session_sync.share.authority import ShareFolder
from session_sync.share.owner.decisions import set_admission
from session_sync.share.owner.hosting import serve_and_run_prompts, serve_until_done
from session_sync.share.owner.status import JoinRequest
from session_sync.share.wire.messages import Admission
from session_sync.system import clock
from session_sync.text import formatting

_ANSWERS = {"y": Admission.ADMITTED, "yes": Admission.ADMITTED, "n": Admission.REFUSED, "no": Admission.REFUSED}


@command
def serve_(
    run: CommandContext,
    watch: Annotated[bool, typer.Option("--watch", help="Go on until stopped, and ask about each newcomer.")] = False,
    no_turns: Annotated[bool, typer.Option("--no-turns", help="Leave prompts queued.")] = False,
    background: Annotated[bool, typer.Option(hidden=True)] = False,
) -> Result:
    """Take requests, run prompts and publish. Every sync does this too."""
    if watch:
        return _watch(run, runs_turns=not no_turns)
    is_watched = not (background or run.is_quiet)
    hosted = serve_and_run_prompts(
        run.folders, runs_turns=not no_turns, is_watched=is_watched, is_background=background
    )
    done, prompts, needs = hosted.done, hosted.prompts, share_notices(hosted.done)
    summary = f"Served {formatting.count(done.shares, 'share')}" + (
        f" and {formatting.count(prompts, 'prompt')}; see session-sync share audit SHARE." if prompts else "."
    )
    if hosted.is_news and needs and (fault := run_problem_command(run.folders, plain_text(needs).strip())):
        needs.append(f"The on_problem command {fault}.")
    exit_code = ExitCode.FAILED if done.failures else ExitCode.NEEDS_USER if done.notices else ExitCode.DONE
    return Result(done, [summary], needs, exit_code, hosted.is_news)


def _watch(run: CommandContext, *, runs_turns: bool) -> Result:
    run.say("Serving your shares. Ctrl+C ends that; they stay shared.")
    said: list[Block] = []
    asked: set[JoinRequest] = set()
    asking, needs = threading.Thread(), list[Block]()
    for hosted in serve_until_done(run.folders, runs_turns=runs_turns):
        newcomers = [join_request for join_request in hosted.done.waiting if join_request not in asked]
        needs = share_notices(replace(hosted.done, waiting=[]) if can_ask(run) else hosted.done)
        run.say(*(line for line in needs if line not in said))
        if hosted.prompts:
            run.say(f"{clock.local_time(clock.now())}: dealt with {formatting.count(hosted.prompts, 'prompt')}.")
        if hosted.is_news and share_notices(hosted.done):
            run_problem_command(run.folders, plain_text(share_notices(hosted.done)).strip())
        if newcomers and can_ask(run) and not asking.is_alive():
            asked.add(newcomers[0])
            # The other viewers are served while the question stands.
            (asking := threading.Thread(target=_ask_about, args=(run, newcomers[0]), daemon=True)).start()
        said = needs
    return Result({}, ["You share nothing now."], exit_code=ExitCode.FAILED if needs else ExitCode.DONE)


def _ask_about(run: CommandContext, join_request: JoinRequest) -> None:
    run.say(
        f'"{join_request.name}" asks to join "{join_request.title}", with the key {join_request.fingerprint}.',
        "Anybody with the link can give that name, so compare the key with theirs.",
    )
    with suppress(typer.Abort):
        answer = typer.prompt("Admit them? (y, n, or Enter for later)", "", show_default=False)
        if not (admission := _ANSWERS.get(fold_text(answer))):
            run.say(
                f"They wait. To admit them: {formatting.run('share', 'approve', join_request.share[:8], join_request.fingerprint)}"
            )
            return
        try:
            set_admission(ShareFolder(run.folders.shares / join_request.share), join_request.fingerprint, admission)
            run.say(f'{admission.capitalize()} "{join_request.name}".')
        except UserError as problem:
            run.say(problem.message)
