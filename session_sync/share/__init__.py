"""Sharing one session with other people, through a git remote that is not trusted."""
