"""This package shares one session with other people, as a file or live through a git remote that is not trusted."""
