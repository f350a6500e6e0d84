"""This package loads and saves session-sync's own files on this machine: settings, selection, state and journal."""
