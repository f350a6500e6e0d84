"""This package reads and writes git remotes. It holds all code that knows git's objects, packs and transports."""
