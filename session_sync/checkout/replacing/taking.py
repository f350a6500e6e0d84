"""Takes another machine's carried files into a checkout, and undoes that. A kill at any step can be recovered from.

Before a file changes, both positions are copied into the user's repository, and the checkout's history says that a
replacement is under way. A later run can then go to either position from whatever mixture it finds.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from session_sync.checkout.git import Git, GitError, path_list, shown
from session_sync.checkout.history import (
    Phase,
    Position,
    Replacement,
    checkout_id,
    objects_folder,
    save_history,
)
from session_sync.checkout.local import LocalCheckout
from session_sync.checkout.objects import PrivateObjects
from session_sync.checkout.replacing.switching import Obstacles, Replaceable, Switch, planned_switch, set_branch
from session_sync.checkout.status import Status, read_status
from session_sync.checkout.versions import both_versions, changes_between, committed_versions, contents_of
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git.worktrees import worktrees_of
from session_sync.i18n.commands import other_command
from session_sync.i18n.messages import tr
from session_sync.machine.machine import Machine
from session_sync.model.checkout import CarriedFiles, CheckoutState, Checkpoint, Pack

_FETCH = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules")


class Preview(Struct, frozen=True):
    """A preview says what taking or undoing changes in the checkout at `folder`."""

    folder: str
    host: str
    branch: str
    branch_before: str
    commit: str
    commit_before: str
    files: dict[str, str]
    """Maps each path that changes to `added`, `changed` or `deleted`."""
    obstacles: Obstacles
    drops_commits: bool = False
    """Whether the branch goes back, or sideways, from commits that only the project's remote has too."""
    discards_changes: bool = False
    """Whether a file's uncommitted change is taken back, and not replaced by another."""
    is_recovery: bool = False
    """Whether this finishes or undoes an earlier change."""
    is_done: bool = False


Approval = Callable[[Preview], bool]
"""A function that says whether a change without obstacles is to be made."""


class Taker:
    """A taker changes the checkout at `root`. The caller holds the run lock."""

    def __init__(self, machine: Machine, root: str) -> None:
        self._machine = machine
        self._checkout = LocalCheckout(machine, root)
        self._git = self._checkout.git
        self.history = self._checkout.history

    def take(self, state: CheckoutState, session_id: str, approve: Approval, *, session_was_in: str = "") -> Preview:
        """Make the checkout match a state whose files have been fetched."""
        status = self._checkout.status
        branch = self._local_name(state)
        if self._has_had(state, branch, status):
            if branch == status.branch:
                same = Preview(self._git.root, state.host, branch, branch, status.head, status.head, {}, Obstacles())
                return replace(same, is_done=approve(same))
            # The branch here is as new as the state, or newer, so the checkout only switches to it.
            tip = status.tip_of(branch)
            target, replaceable = Position(branch, tip, Checkpoint(tip, tip)), Replaceable(set(), [])
        else:
            target = self._target(state, branch, status)
            replaceable = self._replaceable(state, status, target)
        with planned_switch(self._objects, status, target, replaceable) as switch:
            preview = self._preview(switch, status, state.host)
            source = self.history.of_branch(branch).source_of(state)
            old_tip = status.tip_of(branch) if branch else status.head
            if not (source and source.head == old_tip):
                preview = replace(preview, drops_commits=not self._objects.git.contains(target.head, old_tip))
            if preview.obstacles or not approve(preview):
                return preview
            history = self.history.of_branch(branch)
            contents = contents_of(self._objects.git, target.head, target.checkpoint)
            is_carried_state = state.carried and target.checkpoint == state.carried.checkpoint
            self.history.replacement = Replacement(
                phase=Phase.APPLYING,
                session=session_id,
                turn=state.sessions[session_id],
                host=state.host,
                taken=state.id,
                before=switch.before,
                after=target,
                old_tip=status.tip_of(branch),
                history_before=history,
                history_after=history.followed_by(state.id, state.ancestors, contents) if is_carried_state else history,
                session_was_in=session_was_in,
            )
            self._keep_in_repository(switch, state.carried.bases if state.carried else ())
            return self._carry_out(switch, self.history.replacement, preview)

    def finish(self, approve: Approval) -> Preview:
        """Complete a replacement that was cut off."""
        return self._go_on_to(Phase.APPLYING, approve)

    def undo(self, approve: Approval) -> Preview:
        """Put back what the last replacement has changed, whether or not it was completed."""
        return self._go_on_to(Phase.UNDOING, approve)

    def fetch(self, state: CheckoutState, read_pack: Callable[[Pack], bytes], timeout: float) -> None:
        """Get the objects of a carried state, from the project's remotes and from its packs. No file changes."""
        assert state.carried
        self._fetch_bases(state, state.carried, timeout)
        complete = ["rev-list", "--objects", "--quiet", state.carried.checkpoint.working, "--not", *state.carried.bases]
        with suppress(GitError):
            self._objects.unpack(state.carried, read_pack)
            self._objects.git.run(*complete)
            return
        # The cached objects borrow from the user's repository, where git may have deleted some of them since.
        self._objects.clear()
        self._objects.unpack(state.carried, read_pack)
        self._objects.git.run(*complete)

    def add_worktree(self, state: CheckoutState) -> "Taker":
        """Make a worktree next to this checkout, on a branch for the state's work, and return its taker."""
        status = self._checkout.status
        suffix = re.sub(r"[^\w-]+", "-", state.host).strip("-") or "carried"
        names = (suffix if number == 1 else f"{suffix}-{number}" for number in count(1))
        name = next(
            name
            for name in names
            if not (os.path.lexists(f"{self._git.root}-{name}") or status.tip_of(f"{state.shared_branch}-{name}"))
        )
        start = state.carried.bases[0] if state.carried and state.carried.bases else status.head
        self._git.run("worktree", "add", "--quiet", "--detach", f"{self._git.root}-{name}", start)
        taker = Taker(self._machine, f"{self._git.root}-{name}")
        taker.history.was_made_by_continue = True
        # The branch's own name may be checked out here, or have commits of its own.
        in_use = status.tip_of(state.shared_branch) or status.branch == state.shared_branch
        if state.branch and in_use:
            taker.history.stands_for = {f"{state.shared_branch}-{name}": state.shared_branch}
        save_history(self._machine, taker.history)
        return taker

    def remove_worktree_if_unused(self) -> None:
        """Remove a worktree that `continue` has made, unless it has any file of its own, even an ignored one."""
        status = read_status(self._git)
        has_own_files = status.staged | status.modified | status.untracked | status.ignored | status.submodules
        if self.history.was_made_by_continue and not (has_own_files or status.branch):
            other = next(each.folder for each in worktrees_of(self._git.root) if each.folder != self._git.root)
            Git(other).run("worktree", "remove", self._git.root)

    @cached_property
    def _objects(self) -> PrivateObjects:
        return PrivateObjects(self._git, objects_folder(self._machine, self._git.root))

    def _local_name(self, state: CheckoutState) -> str:
        """Return the branch here that is to get the state's work, or "" for a detached HEAD."""
        stand_ins = [name for name, shared in self.history.stands_for.items() if shared == state.shared_branch]
        branch = next(iter(stand_ins), state.shared_branch)
        if branch:
            self._git.run("check-ref-format", "--branch", branch)
        return branch

    def _has_had(self, state: CheckoutState, branch: str, status: Status) -> bool:
        """Tell whether the branch here exists, and has had all of the state's work."""
        if not (tip := status.tip_of(branch)):
            return False
        has_all_commits = not state.changed and branch != status.branch and self._git.contains(tip, state.head)
        has_seen = self.history.has_seen(state, [branch]) and not self._checkout.has_discarded(state, branch)
        return has_all_commits or has_seen

    def _target(self, state: CheckoutState, branch: str, status: Status) -> Position:
        assert state.carried
        is_related = state.carried.bases or not status.head
        if not (is_related or self._objects.git.succeeds("merge-base", status.head, state.head)):
            raise _missing_base_error(self._git.root, state)
        return Position(branch, state.head, state.carried.checkpoint)

    def _replaceable(self, state: CheckoutState, status: Status, target: Position) -> Replaceable:
        sources = [self.history.of_branch(branch).source_of(state) for branch in (status.branch, target.branch)]
        versions = committed_versions(self._objects.git, target.head, since=status.head)
        versions.update(sources[0].versions if sources[0] else ())
        return Replaceable(
            versions, [source.head for source in sources if source], frozenset(map(str.encode, state.stays))
        )

    def _go_on_to(self, phase: Phase, approve: Approval) -> Preview:
        replacement = self.history.replacement
        assert replacement
        before, after, git = replacement.before, replacement.after, self._git
        status = self._checkout.status
        working = changes_between(git, before.checkpoint.working, after.checkpoint.working)
        staged = changes_between(git, before.checkpoint.staged, after.checkpoint.staged)
        versions = both_versions([*working, *staged])
        replaceable = Replaceable(versions, [before.head, after.head], unsettled_paths={each.path for each in working})
        target = before if phase == Phase.UNDOING else after
        with planned_switch(self._objects, status, target, replaceable) as switch:
            preview = replace(self._preview(switch, status, replacement.host), is_recovery=True)
            if replacement.is_overtaken(status):
                preview = replace(
                    preview, obstacles=Obstacles(other=tr("its branch or its commits have changed since"))
                )
            if preview.obstacles or not approve(preview):
                return preview
            replacement.phase = phase
            return self._carry_out(switch, replacement, preview)

    def _preview(self, switch: Switch, status: Status, host: str) -> Preview:
        files = {
            shown(change.path): "added" if change.is_addition else "deleted" if change.is_deletion else "changed"
            for change in switch.changes
        }
        target = switch.target
        return Preview(
            folder=self._git.root,
            host=host,
            branch=target.branch,
            branch_before=status.branch,
            commit=target.head,
            commit_before=status.head,
            files=files,
            obstacles=switch.obstacles,
            discards_changes=switch.discards_changes,
        )

    def _keep_in_repository(self, switch: Switch, bases: tuple[str, ...]) -> None:
        """Copy both positions into the user's repository, under refs whose reflogs keep earlier ones too."""
        commits = {"before": switch.before.checkpoint.working, "after": switch.target.checkpoint.working}
        self._objects.copy_to_checkout(commits.values(), [*bases, switch.before.head])
        for name, commit in commits.items():
            ref = f"refs/session-sync/{checkout_id(self._machine, self._git.root)}/{name}"
            self._git.run("update-ref", "--create-reflog", ref, commit)

    def _carry_out(self, switch: Switch, replacement: Replacement, preview: Preview) -> Preview:
        history, branch = self.history, replacement.after.branch
        save_history(self._machine, history)
        switch.carry_out()
        if replacement.phase == Phase.UNDOING:
            if branch and branch != replacement.before.branch:
                self._put_branch_back(branch, replacement.old_tip)
            history.branches[branch], history.undone = replacement.history_before, replacement.taken
            history.replacement = None
        else:
            if branch and not replacement.old_tip:
                self._track_remote_branch(branch)
            history.branches[branch], history.undone = replacement.history_after, None
            history.not_ignored = self._ignored_only_here(replacement.after.checkpoint)
            replacement.phase = Phase.DONE
        history.branch = switch.target.branch
        save_history(self._machine, history)
        return replace(preview, is_done=True)

    def _ignored_only_here(self, checkpoint: Checkpoint) -> frozenset[bytes]:
        """Return those of the checkpoint's untracked files that this checkout ignores."""
        changes = changes_between(self._git, checkpoint.staged, checkpoint.working)
        if untracked := [b"./" + change.path for change in changes if change.is_addition]:
            # git fails if it ignores none of them.
            with suppress(GitError):
                listing = self._git.run("check-ignore", "-z", "--stdin", data=path_list(untracked))
                return frozenset(path.removeprefix(b"./") for path in listing.split(b"\0") if path)
        return frozenset()

    def _put_branch_back(self, branch: str, old_tip: str) -> None:
        if not old_tip:
            self._git.succeeds("config", "--remove-section", f"branch.{branch}")
        set_branch(self._git, branch, old_tip)

    def _track_remote_branch(self, branch: str) -> None:
        """Give a new branch the upstream that `git switch` would, if a remote has a branch of that name."""
        refs = self._git.text("for-each-ref", "--format=%(refname)", f"refs/remotes/*/{branch}").split()
        if len(refs) == 1:
            self._git.succeeds("branch", f"--set-upstream-to={refs[0]}", "--", branch)

    def _fetch_bases(self, state: CheckoutState, carried: CarriedFiles, timeout: float) -> None:
        def missing() -> list[str]:
            return [base for base in carried.bases if not self._git.has_commit(base)]

        for remote in self._git.text("remote").split() if missing() else ():
            # A clone of a single branch gets the others' commits only if it asks for them by name.
            for wanted in ([], missing()):
                if missing():
                    with suppress(GitError):
                        self._git.run(*_FETCH, "--", remote, *wanted, timeout=timeout)
        if missing():
            raise _missing_base_error(self._git.root, state)


def _missing_base_error(root: str, state: CheckoutState) -> UserError:
    message = tr(
        "{host}'s work builds on commits that {folder} lacks, and that could not be fetched. Nothing was changed.",
        host=state.host,
        folder=root,
    )
    remedy = tr(
        "Check that this is the same project, and that this works: {command}",
        command=other_command("git", "-C", root, "fetch", "--all"),
    )
    return UserError(Code.BASE_MISSING, message, remedy)
