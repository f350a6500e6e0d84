"""The `share` group: the owner's commands, then the viewer's."""

import typer

from session_sync.cli.commands.share import owner, review, viewer

share = typer.Typer(help="SHARE is a share's id, the start of it, or a piece of its title.")
for function in (
    *(owner.create, owner.list_, owner.approve, owner.deny, owner.revoke, owner.update, owner.stop, owner.allow),
    *(review.audit, review.undo, owner.check, owner.serve_),
    *(viewer.join, viewer.status, viewer.read, viewer.fork_, viewer.ask, viewer.cancel, viewer.import_),
):
    share.command(function.__name__.rstrip("_"))(function)
