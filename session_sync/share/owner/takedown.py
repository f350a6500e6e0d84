"""Takes a stopped share's branch off its relay, and recognises a branch that has been taken down."""

from contextlib import suppress

from session_sync.git import remote_errors
from session_sync.git.branch import Branch
from session_sync.git.tree import Tree
from session_sync.share.wire.relay import HEADER_FILE, STOPPED


def is_taken_down(tree: Tree) -> bool:
    """Tell whether the branch is missing, or has the marker of a stopped share and no share header."""
    return not tree.tip or bool(tree.id_of(STOPPED) and not tree.id_of(HEADER_FILE))


def delete_or_empty(branch: Branch) -> bool:
    """Remove a stopped share from the relay as completely as the git server allows.

    First try to delete the branch, which a server refuses for its default branch. Then try to replace the branch's git
    history by a forced push, which a server may refuse too. Otherwise empty the branch with an ordinary commit. Return
    whether the git history is gone.
    """
    with suppress(remote_errors.PushRejectedError):
        branch.delete()
        return True
    with suppress(remote_errors.PushRejectedError):
        # A tree with no parent commit, which is `replacing` the current tip, is sent with a forced push.
        _push_stopped_marker(Tree(branch, None, replacing=branch.tips().get(branch.name)))
        return True
    _push_stopped_marker(Tree(branch, branch.fetch()))
    return False


def _push_stopped_marker(tree: Tree) -> None:
    """Push a commit that removes every file, and leaves only the one that says that the share was stopped."""
    # Map every top-level name to None, which deletes that file or folder.
    tree.apply(dict.fromkeys(tree.entries("")))
    tree.write(STOPPED, b"This share was stopped.\n")
    tree.push()
