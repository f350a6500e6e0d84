"""Assembles the `share` group from the owner's and the viewer's commands."""

from itertools import chain

import typer

from session_sync.cli.commands.share import copies, owner, review, serving, viewer

_FUNCTIONS = {
    "By file": [copies.export, copies.read, copies.import_],
    "Live, as the owner": [
        *(owner.create, serving.serve_, owner.list_, owner.approve, owner.deny, owner.revoke, owner.update),
        *(owner.stop, owner.forget, owner.allow, review.audit, review.undo, owner.check),
    ],
    "Live, as a viewer": [
        *(viewer.join, viewer.status, copies.read, viewer.ask, viewer.fork_, viewer.cancel, copies.import_),
        viewer.leave,
    ],
}
TASKS = {task: [function.__name__.rstrip("_") for function in functions] for task, functions in _FUNCTIONS.items()}

share = typer.Typer(help="SHARE is a share's id, the start of it, or a piece of its title.")
# A command that is listed under two tasks is registered once.
for function in dict.fromkeys(chain.from_iterable(_FUNCTIONS.values())):
    share.command(function.__name__.rstrip("_"))(function)
