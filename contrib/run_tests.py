#!/usr/bin/env python3
"""Runs the tests, after installing what they need. Arguments go to pytest."""

import sys

from environment import run_module

run_module("test", "pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadgroup", *sys.argv[1:])
