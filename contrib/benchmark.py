#!/usr/bin/env python3
"""Runs the benchmark, after installing what it needs. Name suites to run only those; see --help."""

import sys

from environment import run_module

run_module("test", "tests.benchmark", *sys.argv[1:])
