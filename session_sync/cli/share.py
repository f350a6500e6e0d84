"""The `share` group: the owner's commands, then the viewer's."""

import typer

from session_sync.cli import share_owner, share_viewer

share = typer.Typer(help="SHARE is a share's id, the start of it, or a piece of its title.")

for name, function in (share_owner.COMMANDS | share_viewer.COMMANDS).items():
    share.command(name)(function)
