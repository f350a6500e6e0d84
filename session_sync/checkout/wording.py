"""Words what differs between checkouts, and the way out. The terminal, the web page and the model all get this."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce

from session_sync.checkout import limits
from session_sync.i18n.commands import Command, on_another_machine, other_command, own_command, own_command_for, then
from session_sync.i18n.messages import Text, sentences, tr, tr_plural
from session_sync.model.checkout import CheckoutDifference, NotCarriedBecause, StaysBecause
from session_sync.model.sync_state import MachineDifferences
from session_sync.text import formatting

_MAX_FILES_NAMED = 10
_WHY_FILES_STAY = {
    StaysBecause.CREDENTIALS: tr("may hold credentials"),
    StaysBecause.TOO_LARGE: tr("over {size} MiB", size=limits.MAX_UNTRACKED_FILE_BYTES >> 20),
    StaysBecause.LFS: tr("in Git LFS"),
    StaysBecause.SUBMODULE: tr("another git repository"),
    StaysBecause.UNREADABLE: tr("cannot be read"),
    StaysBecause.IGNORED: tr("ignored by git"),
}
WHY_NOT_CARRIED = {
    NotCarriedBecause.TOO_MANY_FILES: tr("more than {limit} files have changed", limit=f"{limits.MAX_FILES:,}"),
    NotCarriedBecause.TOO_LARGE: tr("the unpushed work is larger than {size} MiB", size=limits.MAX_BYTES >> 20),
    NotCarriedBecause.OPERATION: tr("a merge, a rebase or a similar operation is under way"),
    NotCarriedBecause.REFUSED: tr("the git server has refused the files"),
    NotCarriedBecause.GIT_FAILED: tr("git could not read the checkout"),
}


def file_list(names: Sequence[str], total: int = 0) -> Text:
    """List the first few names in quotes, and count the others. `total` also counts files whose names are unknown."""
    quoted = [json.dumps(name, ensure_ascii=False) for name in names[:_MAX_FILES_NAMED]]
    if others := max(total, len(names)) - len(quoted):
        return tr("{files} and {number} more", files=formatting.comma_separated(quoted), number=others)
    return formatting.listed(quoted)


def branch_name(branch: str) -> Text:
    return branch or tr("a detached HEAD")


def all_lines(arrival: MachineDifferences | None, checkouts: Iterable[CheckoutDifference]) -> list[Text]:
    """Return a sentence for each way in which a session's surroundings here differ from those on other machines."""
    return [*(line for each in checkouts for line in difference_lines(each)), *arrival_lines(arrival)]


def arrival_lines(arrival: MachineDifferences | None) -> list[Text]:
    """Return a sentence for each way in which this machine differs from the one that ran the session's last turn."""
    if not arrival:
        return []
    host, there = arrival.host, arrival.there
    lines: list[Text] = []
    if there and arrival.here:
        lines.append(
            tr("{host} was on {there}, and this checkout is on {here}.", host=host, there=there, here=arrival.here)
        )
    elif there:
        lines.append(tr("{host} was on {there}, and this checkout is on no commit.", host=host, there=there))
    if files := file_list(arrival.changed):
        lines.append(tr("Of the files that the session edited, these are different here: {files}.", files=files))
    if files := file_list(arrival.missing):
        lines.append(tr("Of the files that the session edited, these are missing here: {files}.", files=files))
    if files := file_list(arrival.unreadable):
        lines.append(tr("Of the files that the session edited, these cannot be read here: {files}.", files=files))
    if arrival.is_unseen:
        lines.append(tr("{host} could not ask git what had changed, so any file may differ.", host=host))
    if arrival.shell:
        lines.append(tr("The shell is {shell} here, and was another there.", shell=arrival.shell))
    if arrival.reminders:
        lines.append(tr("Scheduled reminders stay on {host} ({number}).", host=host, number=arrival.reminders))
    return lines


def difference_lines(difference: CheckoutDifference) -> list[Text]:
    """Return a sentence for each way in which the checkout here differs from the other machine's."""
    host = difference.host
    if difference.is_half_done:
        return [tr("Bringing {host}'s files here was cut off, so some files are theirs and some are not.", host=host)]
    if cause := difference.unknown_because:
        return [tr("It is not known whether the files here match those on {host}: {cause}.", host=host, cause=cause)]
    lines = [_branch_line(difference), _commits_line(difference), _files_line(difference)]
    if difference.is_from_earlier_clone:
        lines.insert(0, tr("The repository has work from an earlier clone of this project on {host}.", host=host))
    if difference.not_carried:
        cause = WHY_NOT_CARRIED[difference.not_carried]
        lines.append(tr("{host} could not carry its files: {cause}.", host=host, cause=cause))
    lines.append(staying_line(host, difference.stays, difference.staying))
    if difference.stashed:
        lines.append(
            tr_plural(
                "{host} has {count} file in a git stash, which is not carried.",
                "{host} has {count} files in a git stash, which is not carried.",
                difference.stashed,
                host=host,
            )
        )
    return [line for line in lines if line]


def staying_line(host: str, stays: dict[str, StaysBecause], total: int) -> Text:
    """Name the files that are not carried from `host`, with the reasons. If there are none, return ""."""
    if not stays:
        count = tr_plural(
            "{count} more file, of a kind that is never carried, is only on {host}.",
            "{count} more files, of kinds that are never carried, are only on {host}.",
            total,
            host=host,
        )
        return count if total else ""
    by_reason = defaultdict(list)
    for name, reason in list(stays.items())[:_MAX_FILES_NAMED]:
        by_reason[reason].append(name)
    groups: list[Text] = [
        tr("{files} ({reason})", files=file_list(names), reason=_WHY_FILES_STAY[reason])
        for reason, names in by_reason.items()
    ]
    if others := total - sum(map(len, by_reason.values())):
        groups.append(tr("{number} more", number=others))
    return tr("These stay on {host}: {files}.", host=host, files=formatting.comma_separated(groups))


def remedy_lines(difference: CheckoutDifference, label: str) -> list[Text]:
    """Say how to put the difference right, for the session whose short id is `label`."""
    host = difference.host
    if difference.is_half_done:
        return [
            tr("To finish: {command}", command=own_command_for("continue", label)),
            tr("To put everything back: {command}", command=own_command_for("continue", label, "--undo")),
        ]
    if difference.is_carried:
        return [tr("To make this checkout match: {command}", command=own_command_for("continue", label))]
    if difference.unknown_because or not difference.can_be_put_right:
        return []
    lines: list[Text] = []
    if difference.lacks_work and difference.remote and difference.branch:
        lines.append(_step_there(difference))
    if difference.is_in_another_worktree:
        move = own_command("workspace", "move", f"--session={label}", difference.folder)
        lines.append(tr("To go on in that worktree: {command}", command=move))
    if command := _command_here(difference):
        lines.append(tr("Here, run: {command}", command=command))
    if difference.lacks_work and not difference.not_carried:
        carry = on_another_machine(own_command("workspace", "carry", "."))
        lines.append(
            tr(
                "To have such work carried along, run this in the project on {host}: {command}",
                host=host,
                command=carry,
            )
        )
    return lines


def _branch_line(difference: CheckoutDifference) -> Text:
    host, branch = difference.host, branch_name(difference.branch)
    if difference.branch_here is None:
        return tr("{host} has work on {branch}.", host=host, branch=branch) if difference.is_side_work else ""
    if difference.is_in_another_worktree:
        folder = formatting.path(difference.folder)
        return tr(
            "{host} is on {branch}, which is checked out here in {folder}.", host=host, branch=branch, folder=folder
        )
    here = branch_name(difference.branch_here)
    return tr("{host} is on {branch}, and this checkout is on {here}.", host=host, branch=branch, here=here)


def _commits_line(difference: CheckoutDifference) -> Text:
    if difference.unpushed:
        return tr_plural(
            "{host} has {count} commit that it has not pushed.",
            "{host} has {count} commits that it has not pushed.",
            difference.unpushed,
            host=difference.host,
        )
    if difference.commit:
        return tr("This checkout lacks {host}'s commit {commit}.", host=difference.host, commit=difference.commit[:7])
    return ""


def _files_line(difference: CheckoutDifference) -> Text:
    host, count = difference.host, difference.changed
    if not count:
        is_worth_saying = difference.is_newer and not difference.commit
        return (
            tr("The uncommitted changes here have been taken further on {host}.", host=host) if is_worth_saying else ""
        )
    summary = tr_plural(
        "{host} has uncommitted changes in {count} file that this checkout lacks.",
        "{host} has uncommitted changes in {count} files that this checkout lacks.",
        count,
        host=host,
    )
    if not difference.changed_names:
        return summary
    return sentences(summary, tr("Changed: {files}.", files=file_list(difference.changed_names, count)))


def _step_there(difference: CheckoutDifference) -> Text:
    """Say how to push the work. What to commit is left to the user, because `git add --all` would take secrets too."""
    # With these options, git replaces only commits that the branch itself has had.
    options = ("--force-with-lease", "--force-if-includes") if difference.replaces_pushed else ()
    push = other_command("git", "push", *options, difference.remote, difference.branch)
    if not (difference.changed or difference.not_carried):
        return tr("On {host}, run: {command}", host=difference.host, command=push)
    return tr(
        "On {host}, commit the changes to {branch}, and then run: {command}",
        host=difference.host,
        branch=difference.branch,
        command=push,
    )


def _command_here(difference: CheckoutDifference) -> Command | None:
    git = ("git", "-C", difference.folder)
    commands = []
    must_switch = difference.branch_here is not None and not difference.is_in_another_worktree
    must_pull = (difference.commit or difference.lacks_work) and difference.remote and difference.branch
    if must_switch:
        commands += [other_command(*git, "fetch")] if difference.remote else []
        commands.append(other_command(*git, "switch", difference.branch))
    if must_pull and not difference.is_side_work:
        commands.append(other_command(*git, "pull", "--ff-only", difference.remote, difference.branch))
    return reduce(then, commands) if commands else None
