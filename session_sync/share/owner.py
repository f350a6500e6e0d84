"""The owner's decisions. Each takes effect here at once, and reaches the relay with the next serve."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from session_sync import clock
from session_sync.credentials import Credential, credentials_in, masked
from session_sync.engine.lookup import find_session, folded
from session_sync.engine.machine import Machine
from session_sync.errors import Malformed, Problem, UsageProblem
from session_sync.git.address import parse_address
from session_sync.git.branch import Branch
from session_sync.git.tree import Tree
from session_sync.harness.findings import findings_in
from session_sync.harness.history import Cut, Finding
from session_sync.harness.log import Log
from session_sync.harness.messages import DEEPSEEK
from session_sync.harness.patches import settings_of
from session_sync.harness.rows import FORMATS, parse
from session_sync.repo.layout import SELECTION
from session_sync.share import crypto
from session_sync.share.authority import Share, ShareFile, share_files
from session_sync.share.grant import is_private_place
from session_sync.share.link import Link
from session_sync.share.messages import Admission
from session_sync.share.relay import open_relay, relay_errors

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_BRANCHES_LOOKED_AT = 10
# What viewers may have put on a branch before the owner stops fetching it, and replaces it instead.
_ROOM_FOR_VIEWERS = 64 << 20
_ADMISSIONS: dict[Admission, str] = {
    "admitted": "access-approved",
    "refused": "access-denied",
    "revoked": "access-revoked",
}


class Draft(Struct, frozen=True):
    """A share that has been checked and not yet made."""

    share: Share
    turns: int
    attachments: int
    held: Finding | None
    provider_fault: str | None


def draft_share(machine: Machine, session: str, relay: str | None, choices: dict[str, Any]) -> Draft:
    machine.settings.require_enabled()
    session_id = find_session(machine, machine.load_state(), session, selected_first=False)
    log = machine.logs.find(session_id)
    if not log or log.summary.header.is_subagent or log.file.format not in FORMATS:
        raise Problem("cannot-share", "Only a session on this machine can be shared.", "See: session-sync list")
    if machine.home.is_in_database(session_id):
        raise Problem("cannot-share", "The harness keeps this session in its SQLite store.", "It cannot be read there.")
    share = Share(
        version=1,
        id=os.urandom(8).hex(),
        session=session_id,
        session_created_at=log.summary.header.created_at,
        relay=check_relay(machine, relay),
        secret=crypto.new_secret(),
        sessions_root=str(machine.home.sessions_root),
        workspace=os.path.realpath(log.cwd) if log.cwd else "",
        **{**choices, "title": choices["title"] or _title_of(log) or "Shared session"},
    )
    _check_terms(machine, share)
    return draft_of(machine, share, log)


def draft_update(machine: Machine, file: ShareFile, choices: dict[str, Any]) -> Draft | None:
    """The share as it would be, if that lets anybody read or do more than now."""
    old = file.load()
    _refuse_if_stopped(old)
    new = replace(old, **choices)
    switches = [getattr(new, name) > getattr(old, name) for name in ("allow_fork", "drive", "web", "open")]
    is_wider = any(switches) or (new.mode == "write" != old.mode) or (old.ended and not new.ended)
    _check_terms(machine, new)
    return draft_of(machine, new, source_of(machine, new)) if is_wider else None


def draft_of(machine: Machine, share: Share, log: Log | None) -> Draft:
    if not log:
        return Draft(share, 0, 0, None, None)
    stop, held = shareable(machine, share, log)
    return Draft(share, stop.turns, len(log.summary.history.attachments(stop)), held, provider_fault(machine, log))


def _title_of(log: Log) -> str:
    """The harness makes one out of the first prompt, which the owner may have deleted since."""
    facts = log.summary.tail.facts
    if not facts.title:
        return ""
    row = next(log.rows(facts.title_seq, None))[0]
    return (
        masked(facts.title)
        if log.summary.deleted_rows().isdisjoint(parse(row)["data"].get("messageSeqs") or ())
        else ""
    )


def provider_fault(machine: Machine, log: Log) -> str | None:
    """Why a viewer's prompt would send this history somewhere that the owner's own turns do not."""
    if (provider := log.summary.tail.facts.provider) not in (None, DEEPSEEK):
        return f'the session runs on the provider "{provider}", and prompts can only go to DeepSeek'
    addresses = {config.get("baseURL") for _, config in settings_of(machine.home.path, "llm-deepseek")}
    if addresses - {None, os.environ.get("DEEPSEEK_BASE_URL")}:
        return "the harness has a model address of its own, and DEEPSEEK_BASE_URL does not name it"
    return None


def create(machine: Machine, share: Share) -> ShareFile:
    file = ShareFile(machine.folders.shares / share.id)
    file.audit("share-created", terms_of(share))
    file.save(share)
    return file


def update(machine: Machine, file: ShareFile, choices: dict[str, Any]) -> Share:
    with file.editing():
        pass  # Ends the prompts of an expired share before a new expiry could revive them.
    with file.editing() as share:
        _refuse_if_stopped(share)
        for name, value in choices.items():
            setattr(share, name, value)
        _check_terms(machine, share)
        file.audit("share-updated", terms_of(share))
    return share


def stop(file: ShareFile) -> bool:
    """Tells whether it was still going."""
    with file.editing() as share:
        was_going, share.stopped = not share.stopped, True
        if was_going:
            file.audit("share-stopped")
    return was_going


def set_admission(file: ShareFile, who: str, admission: Admission) -> tuple[str, str, bool]:
    """The viewer's fingerprint and name, and whether this closed an open share."""
    with file.editing() as share:
        _refuse_if_stopped(share)
        fingerprint = find_viewer(share, who)
        viewer = share.viewers[fingerprint]
        admission = "revoked" if admission == "refused" and viewer.admission == "admitted" else admission
        file.audit(_ADMISSIONS[admission], viewer=fingerprint, name=viewer.name)
        viewer.admission = admission
        # The link would otherwise let the same person in again, under a new key.
        closes = share.open and admission != "admitted"
        share.open &= not closes
    return fingerprint, viewer.name, closes


def held_findings(machine: Machine, share: Share) -> list[Credential]:
    """In the session and in its forks, in order."""
    ids = [share.session, *(fork.child for viewer in share.viewers.values() for fork in viewer.forks.values())]
    histories = [log.summary.history for log in map(machine.logs.find, ids) if log]
    found = [finding.credential for each in histories for finding in findings_in(each, machine.home.attachments)]
    return [each for each in dict.fromkeys(found) if each.fingerprint not in share.allowed]


def allow_findings(file: ShareFile, found: list[Credential]) -> None:
    with file.editing() as share:
        for credential in found:
            file.audit("finding-allowed", credential.described)
            share.allowed.append(credential.fingerprint)


def shareable(machine: Machine, share: Share, log: Log) -> tuple[Cut, Finding | None]:
    """How far a log may be published, and the finding that stops it there."""
    findings = findings_in(log.summary.history, machine.home.attachments)
    held = next((each for each in findings if each.credential.fingerprint not in share.allowed), None)
    return log.summary.history.cut_before(held.seq) if held else log.summary.end, held


def source_of(machine: Machine, share: Share) -> Log | None:
    """Never another session that has come to have the same id."""
    log = machine.logs.find(share.session)
    return log if log and log.summary.header.created_at == share.session_created_at else None


def link_of(machine: Machine, share: Share) -> Link:
    return Link(share.id, crypto.Identity(machine.folders).public, share.secret, share.relay)


def terms_of(share: Share) -> str:
    switches = {"forks": share.allow_fork, "drive": share.drive, "web": share.web, "open": share.open}
    expiry = (
        "never expires" if share.expires_at is None else f"expires {clock.local_time(share.expires_at, relative=False)}"
    )
    return ", ".join([share.mode or "no mode", *(name for name, on in switches.items() if on), expiry])


def parse_expiry(text: str) -> int | None:
    if text.strip().lower() == "never":
        return None
    if not (match := re.fullmatch(r"([1-9]\d{0,4})\s*([smhd])", text.strip().lower())):
        raise UsageProblem("bad-expiry", f'"{text}" is not a length of time.', "Use one like 30m, 24h or 7d, or never.")
    return clock.now_ms() + int(match[1]) * _SECONDS_PER_UNIT[match[2]] * 1000


def find_share(machine: Machine, text: str) -> ShareFile:
    files = share_files(machine.folders.shares)
    matches = [file for file in files if len(text) >= 4 and file.id.startswith(text)]
    if not matches and folded(text):
        named = {}
        for file in files:
            with suppress(Problem):  # One unreadable share must not stand in the way of revoking on another.
                if folded(text) in folded((share := file.load()).title):
                    named[file] = share
        matches = [file for file, share in named.items() if not share.stopped] or list(named)
    if len(matches) == 1:
        return matches[0]
    fault = f"matches {', '.join(file.id[:8] for file in matches)}" if matches else "matches none of your shares"
    raise Problem(
        "ambiguous-share" if matches else "unknown-share", f'"{text}" {fault}.', "See: session-sync share list"
    )


def owners_branch(machine: Machine, relay: str, share_id: str, published_bytes: int = 0, *, branch: str = "") -> Branch:
    settings = machine.settings
    return open_relay(
        machine.folders,
        relay,
        share_id,
        role="owner",
        timeout=settings.timeout,
        most_bytes=published_bytes + _ROOM_FOR_VIEWERS,
        token_command=settings.relay_token_command,
        branch=branch,
    )


def check_relay(machine: Machine, relay: str | None) -> str:
    """The relay's address, once it has answered and would take a push."""
    if not (relay := relay or machine.settings.relay):
        remedy = "Name a repository that your viewers can write to with --relay, or: session-sync config set relay URL"
        raise UsageProblem("no-relay", "No relay is set.", remedy)
    relay = parse_address(relay).text
    refuse_sync_remote(machine, relay)
    with relay_errors(), owners_branch(machine, relay, "check") as branch:
        tips = branch.tips()
        branch.check_write_access()
    # By what it holds, since one repository has many addresses, and the sessions may be another machine's.
    others = sorted(
        (name for name in tips if not name.startswith("share/")), key=lambda name: name != machine.settings.branch
    )
    if any(_holds_sessions(machine, relay, name) for name in others[:_BRANCHES_LOOKED_AT]):
        raise _is_sync_remote()
    return relay


def _holds_sessions(machine: Machine, relay: str, name: str) -> bool:
    try:
        with relay_errors(), owners_branch(machine, relay, "check", branch=name) as branch:
            return bool(Tree(branch, branch.fetch()).id_of(SELECTION))
    except Malformed:
        return name == machine.settings.branch  # Too large to look into.
    finally:
        shutil.rmtree(machine.folders.share_cache / "owner-check", ignore_errors=True)


def refuse_sync_remote(machine: Machine, relay: str) -> None:
    if machine.settings.remote and parse_address(relay).identity == parse_address(machine.settings.remote).identity:
        raise _is_sync_remote()


def check_grant(machine: Machine, share: Share) -> None:
    folders, workspace = machine.folders, Path(share.workspace)
    private = [
        machine.home.path,
        machine.home.sessions_root,
        folders.config,
        folders.state,
        folders.cache,
        folders.data,
    ]
    for folder in map(Path.resolve, private):
        if not share.workspace or folder.is_relative_to(workspace) or workspace.is_relative_to(folder):
            raise Problem(
                "grant-too-wide",
                f"Viewers' turns would work in {share.workspace or '/'}, which overlaps {folder}.",
                "Share it without --allow-fork and --drive, or share a session from a project's own folder.",
            )
    if workspace.is_dir() and is_private_place(workspace):
        raise Problem(
            "grant-too-wide",
            f"Viewers' turns would work in {workspace}, which holds settings or secrets, or is ignored by git.",
            "Share it without --allow-fork and --drive, or share a session from a project's own folder.",
        )


def _check_terms(machine: Machine, share: Share) -> None:
    if secrets := credentials_in(share.title):
        raise UsageProblem("secret", f"The title has what looks like {secrets[0].described}.", "Give another --title.")
    if share.allow_fork or share.drive:
        check_grant(machine, share)


def is_fingerprint(text: str) -> bool:
    """Or enough of the start of one."""
    return bool(re.fullmatch(r"[0-9a-f]{8,20}", text))


def find_viewer(share: Share, who: str) -> str:
    if who in share.viewers:
        return who
    # A stranger may take the start of somebody's fingerprint for a name.
    if is_fingerprint(who):
        matches = [fingerprint for fingerprint in share.viewers if fingerprint.startswith(who)]
    else:
        matches = [fingerprint for fingerprint, viewer in share.viewers.items() if folded(viewer.name) == folded(who)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        remedy = "Ask the person for their fingerprint (session-sync share check), and use that."
        raise Problem("ambiguous-viewer", f'"{who}" could be {" or ".join(matches)}.', remedy)
    raise Problem("unknown-viewer", f'Nobody called "{who}" has asked to join.', "See: session-sync share list")


def _refuse_if_stopped(share: Share) -> None:
    if share.stopped:
        raise Problem(
            "share-stopped", "This share has been stopped.", "Make a new one: session-sync share create SESSION"
        )


def _is_sync_remote() -> Problem:
    return Problem(
        "relay-is-sync-remote",
        "The relay is your sync repository, or somebody's, so viewers could read every session in it.",
        "Use a separate repository.",
    )
