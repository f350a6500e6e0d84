#!/usr/bin/env python3
"""Runs the tests, after installing what they need. Arguments go to pytest."""

import os
import shutil
import sys
import tempfile
from contextlib import ExitStack

from environment import run_module

MEMORY = "/dev/shm"


def has_room_in_memory():
    is_usable = sys.platform == "linux" and os.access(MEMORY, os.W_OK) and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC
    return is_usable and shutil.disk_usage(MEMORY).free > 4 << 30


with ExitStack() as stack:
    # The tests make and flush a great many small files, which is quicker there.
    if "TMPDIR" not in os.environ and has_room_in_memory():
        os.environ["TMPDIR"] = stack.enter_context(tempfile.TemporaryDirectory(dir=MEMORY))
    # A later -m among the arguments replaces this one.
    options = ["--numprocesses=logical", "--maxprocesses=4", "--dist=loadgroup", "-m", "not slow"]
    run_module("test", "pytest", *options, *sys.argv[1:])
