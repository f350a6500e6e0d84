"""The `share` group."""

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
TASKS = {task: [each.__name__.rstrip("_") for each in functions] for task, functions in _FUNCTIONS.items()}

share = typer.Typer(help="SHARE is a share's id, the start of it, or a piece of its title.")
for function in dict.fromkeys(each for functions in _FUNCTIONS.values() for each in functions):
    share.command(function.__name__.rstrip("_"))(function)
