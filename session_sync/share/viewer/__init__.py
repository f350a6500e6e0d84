"""The viewer's end, which knows only what the owner's letters say."""
