"""Finds out in which checkouts the sessions that a sync sends have been at work."""

import os
from collections import defaultdict
from collections.abc import Callable

from session_sync.checkout.describing import Activity
from session_sync.checkout.info import edited_paths, path_in_checkout
from session_sync.engine.plan.actions import Send
from session_sync.engine.plan.model import SessionPlan
from session_sync.git.worktrees import project_folder
from session_sync.system.files import real_path

RootFinder = Callable[[str], str]
"""A function that returns the root of the checkout that has a folder, or "" if there is none."""


def activities_of(plans: list[SessionPlan], root_of: RootFinder) -> dict[str, Activity]:
    """Map the root of each checkout in which a session has had a turn, or is having one, to what was done there."""
    activities: dict[str, Activity] = defaultdict(Activity)
    at_work = [plan for plan in plans if _has_new_turn(plan) and root_of(plan.observation.folder)]
    for plan in sorted(at_work, key=_end_of_last_turn):
        folder, logs = plan.observation.folder, [pair.here for pair in plan.observation.logs if pair.here]
        own_root = root_of(folder)
        working_root = _in_same_project(logs[0].tail.facts.cwd or folder, own_root, root_of) or own_root
        edited_folders = {os.path.dirname(path) for log in logs for _, path in log.history.references.edits}
        for root in {own_root, *(_in_same_project(each, own_root, root_of) for each in edited_folders)} - {""}:
            activities[root].turns.setdefault(plan.id, 0)
        activities[working_root].turns[plan.id] = logs[0].end.turns + bool(plan.announcement)
        if not plan.announcement:
            activities[working_root].ended[plan.id] = logs[0].end.time
        references = plan.stored_references
        edited = edited_paths(folder, references)
        activities[own_root].edited.update(path_in_checkout(own_root, folder, path) for path in edited)
        if working_root != own_root:
            activities[working_root].edited.update(edited_paths(working_root, references))
    return activities


def _end_of_last_turn(plan: SessionPlan) -> int:
    log = plan.observation.logs[0].here
    return log.end.time if log else 0


def _in_same_project(folder: str, root: str, root_of: RootFinder) -> str:
    """Return the root of the checkout that has `folder`, if that is a worktree of the project at `root`."""
    # Windows would log in to a network share just to resolve its path.
    is_local = os.path.isabs(folder) and not folder.startswith(("//", "\\\\"))
    other_root = root_of(real_path(folder)) if is_local else ""
    return other_root if other_root and project_folder(other_root) == project_folder(root) else ""


def _has_new_turn(plan: SessionPlan) -> bool:
    """Tell whether the plan sends a turn that ran on this machine, or announces one."""
    if not plan.observation.logs:
        return False
    root = plan.observation.logs[0]
    sends = (action for action in plan.outbound if isinstance(action, Send) and not action.copy)
    # A turn that is only sent again, after the repository has lost it, may have run on another machine.
    has_arrived = plan.sync_base and plan.sync_base.arrival
    sends_turn = any(send.log != plan.id or send.stop.turns > root.shared_turns or not root.there for send in sends)
    return bool(plan.announcement or (sends_turn and not has_arrived))
