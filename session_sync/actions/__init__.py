"""What each command does, with no typer and no printing."""
