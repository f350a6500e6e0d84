"""A real sshd and a real git http-backend, on loopback."""

import base64
import getpass
import math
import os
import queue
import socket
import ssl
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.repository import need

TOKEN = "s3cr3t-t0ken-for-writing"
READ_TOKEN = "s3cr3t-t0ken-for-reading"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Meter:
    """Forwards a loopback port, counting connections and bytes. It can be made far, slow or dead."""

    def __init__(self, port):
        self._target = port
        self.round_trip = 0
        self.bytes_per_second = None
        self._epoch = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.reset()
        threading.Thread(target=self._accept, daemon=True).start()

    def reset(self):
        self.connections = 0
        self.bytes = {"up": 0, "down": 0}

    def suspend(self):
        """The connections that are open swallow everything from now on, as after a laptop's sleep."""
        self._epoch += 1

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            self.connections += 1
            threading.Thread(target=self._forward, args=(client,), daemon=True).start()

    def _forward(self, client):
        time.sleep(self.round_trip)
        with client, socket.create_connection(("127.0.0.1", self._target)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            upward = threading.Thread(target=self._pump, args=(client, server, "up"), daemon=True)
            upward.start()
            self._pump(server, client, "down")
            upward.join()

    def _pump(self, source, sink, direction):
        under_way, epoch = queue.SimpleQueue(), self._epoch
        deliverer = threading.Thread(target=self._deliver, args=(under_way, sink), daemon=True)
        deliverer.start()
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.bytes[direction] += len(data)
                if epoch == self._epoch:
                    under_way.put((time.monotonic() + self.round_trip / 2, data))
        under_way.put((time.monotonic() + self.round_trip / 2, b""))
        deliverer.join()

    def _deliver(self, under_way, sink):
        with suppress(OSError):
            for due, data in iter(under_way.get, None):
                time.sleep(max(due - time.monotonic(), len(data) / (self.bytes_per_second or math.inf)))
                if not data:
                    break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


class SshServer:
    def __init__(self, folder):
        need("git")
        self.folder = folder = Path(folder)
        folder.mkdir(exist_ok=True)
        for name in ("host", "user", "stranger"):
            subprocess.run([need("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        port = free_port()
        (folder / "banner").write_text("Access is read-only and not allowed for strangers.\n")
        (folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication yes\nMaxStartups 100\n"
            # An empty home keeps the user's shell start-up files out of the test.
            f"Banner {folder}/banner\nAcceptEnv GIT_PROTOCOL\nSetEnv HOME={folder}\nLogLevel QUIET\n"
        )
        self._process = subprocess.Popen([need("sshd"), "-D", "-f", folder / "config"])
        wait_until(lambda: listens(port))
        self.meter = Meter(port)

    def url(self, repository):
        return f"ssh://{getpass.getuser()}@127.0.0.1:{self.meter.port}{repository}"

    def environment(self, key="user"):
        options = f"-F /dev/null -i {self.folder / key} -oUserKnownHostsFile={self.folder}/known_hosts"
        return {"GIT_SSH_COMMAND": f"{need('ssh')} {options}"}

    relay_environment = environment

    def close(self):
        self.meter.close()
        self._process.terminate()
        self._process.wait()


class HttpServer:
    """Serves any repository under /, by its path, to holders of a token."""

    def __init__(self, folder, *, tls=True):
        self.git, self.search_path = need("git"), os.environ["PATH"]
        self.stalls = False
        self.is_public = False
        self.failures_to_come = 0
        self.answer = None
        """A status and headers to give in place of git's."""
        self.users = set()
        self.fails_above_bytes = math.inf
        self.certificate = Path(folder, "certificate.pem") if tls else None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _GitHandler)
        self._server.owner = self
        if tls:
            key = Path(folder, "key.pem")
            request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost"
            files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", self.certificate]
            subprocess.run([need("openssl"), *request.split(), *files], check=True, capture_output=True)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.certificate, key)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.meter = Meter(self._server.server_port)

    def url(self, repository):
        return f"{'https' if self.certificate else 'http'}://127.0.0.1:{self.meter.port}{repository}"

    def environment(self, token=TOKEN):
        return {"SESSION_SYNC_TOKEN": token} | ({"GIT_SSL_CAINFO": str(self.certificate)} if self.certificate else {})

    def relay_environment(self, token=TOKEN):
        return self.environment() | {f"SESSION_SYNC_TOKEN_127_0_0_1___{self.meter.port}": token}

    def close(self):
        self.stalls = False
        self.meter.close()
        self._server.shutdown()
        self._server.server_close()


class _GitHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body, owner = self._body(), self.server.owner
        path, _, query = self.path.partition("?")
        login = base64.b64decode(self.headers.get("Authorization", "Basic ").split(" ")[1]).decode()
        token = login.partition(":")[2]
        while owner.stalls:
            time.sleep(0.05)
        owner.users.add(login.partition(":")[0])
        if len(body) > owner.fails_above_bytes:
            return self._answer(502)
        if owner.answer:
            return self._answer(*owner.answer)
        if owner.failures_to_come:
            owner.failures_to_come -= 1
            return self._answer(503)
        if token not in (TOKEN, READ_TOKEN) and not (owner.is_public and "git-receive-pack" not in self.path):
            return self._answer(401, {"WWW-Authenticate": 'Basic realm="git"'})
        if token == READ_TOKEN and "git-receive-pack" in self.path:
            return self._answer(403)
        environment = {
            "PATH": owner.search_path,
            "GIT_PROJECT_ROOT": "/",
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "REMOTE_USER": "user",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        output = subprocess.run([owner.git, "http-backend"], input=body, env=environment, capture_output=True)
        head, _, content = output.stdout.partition(b"\r\n\r\n")
        headers = dict(each.split(": ", 1) for each in head.decode().splitlines())
        return self._answer(int(headers.pop("Status", "200")[:3]), headers, content)

    do_POST = do_GET

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _answer(self, status, headers=None, content=b""):
        try:
            self.send_response(status)
            for name, value in {**(headers or {}), "Content-Length": len(content)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)
        except OSError:
            self.close_connection = True

    def log_message(self, *_):
        pass
