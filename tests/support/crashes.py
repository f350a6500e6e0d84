"""Interrupts a run: with a rival's push, or with a real kill at one of its steps."""

import itertools
import os
import signal
import sys
import warnings
from unittest import mock

from session_sync.git.network.push import Push
from session_sync.git.tree import Tree

_CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.link", "os.chmod", "shutil.move"}
_NETWORK = {"socket.connect", "http.client.send", "subprocess.Popen"}


def just_before_the_push(interruption):
    """Lets something happen between a cycle's planning and its first push."""
    push, waiting = Tree.push, [interruption]

    def interrupted(tree, **options):
        if waiting:
            waiting.pop()()
        return push(tree, **options)

    return mock.patch.object(Tree, "push", interrupted)


def kill_this_process(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def killed_at(step, computer, *arguments):
    """Tells whether the command got as far as that step: a write, flush, rename or network call.

    With no step, the test chooses the moment by putting `kill_this_process` in the place of a function.
    """
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        status = 1
        try:
            _arm(step)
            computer.run(*arguments, code=None)
            status = 0
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL), "the command crashed by itself"
    return status != 0


def _arm(step):
    steps = itertools.count()

    def tick():
        if next(steps) == step:
            kill_this_process()

    def watch(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in _CHANGES or event in _NETWORK:
            tick()

    def then_tick(function):
        def wrapped(*arguments):
            result = function(*arguments)
            tick()
            return result

        return wrapped

    os.fsync = then_tick(os.fsync)
    Push.send = then_tick(Push.send)
    sys.addaudithook(watch)
