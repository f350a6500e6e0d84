"""A session goes from Linux to Windows and back, with the real harness at both ends."""

import os
import socket
import socketserver
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support.harness import converse, resume
from tests.support.machines import CHECKOUT
from tests.support.sealed import KEY


class _Shell(socketserver.BaseRequestHandler):
    def handle(self):
        command = self.request.recv(1000, socket.MSG_WAITALL).decode()
        subprocess.run(command, shell=True, stdin=self.request, stdout=self.request)


@pytest.fixture
def stand_in():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Shell) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        python, script = CHECKOUT / ".tools/wine/python/python.exe", Path(__file__).with_name("ssh_stand_in.py")
        yield {"GIT_SSH_COMMAND": f'"Z:{python}" "Z:{script}" {server.server_address[1]}'}
        server.shutdown()


@pytest.mark.parametrize("way", ["https, encrypted", "ssh, plain"])
def test_there_and_back(computer, repository, https, stand_in, model, way):
    repository.key = KEY if "encrypted" in way else None
    linux = computer("linux").join(repository)
    linux.run("add", session := converse(linux, model, "on Linux"))
    if repository.key:
        address = https.url(repository)
        variables = https.environment() | {"GIT_SSL_CAINFO": f"Z:{https.certificate}", "SESSION_SYNC_KEY": KEY}
    else:
        address, variables = f"host:{repository}", stand_in
    command = [CHECKOUT / ".ci/wine", "-m", "tests.windows.across", address]
    environment = os.environ | variables | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    there = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert not there.returncode, there.stderr
    assert "on Linux" in there.stdout and "The shell is pwsh here" in there.stdout
    assert 'missing here: "made.txt"' in linux.sync()
    back = resume(linux, model, session, "back again").text()
    assert "on Windows" in back and "The shell is bash here" in back
