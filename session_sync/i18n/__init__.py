"""Holds messages as ids and facts, and words them in the reader's language. See `docs/design/messages.md`."""
