"""A real Gitea on loopback, behind nginx with its default limits, and a SOCKS proxy on the way."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import urllib3

from tests.support.repository import need, tool
from tests.support.servers import free_port, listens, wait_until

_OWNER, _PASSWORD = "owner", "only-for-tests-1"
_NOBODY = 65534
_GITEA = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {direct}
OFFLINE_MODE = true
START_SSH_SERVER = true
BUILTIN_SSH_SERVER_USER = git
SSH_LISTEN_HOST = 127.0.0.1
SSH_PORT = {ssh}
SSH_SERVER_HOST_KEYS = host
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
"""
_NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path f; uwsgi_temp_path u; scgi_temp_path s;
    server {{ listen 127.0.0.1:{front}; location / {{ proxy_pass http://127.0.0.1:{direct}; }} }}
}}
"""


class Forge(ExitStack):
    def __init__(self):
        super().__init__()
        gitea, nginx, socks = tool("gitea"), need("nginx"), need("microsocks")
        # Gitea will not run as root, and another user may not be able to reach the checkout.
        self.root = root = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        self.ports = ports = {name: free_port() for name in ("direct", "ssh", "front", "socks")}
        (root / "app.ini").write_text(_GITEA.format(**ports))
        (root / "nginx.conf").write_text(_NGINX.format(**ports))
        (root / "data").mkdir()
        self.new_key("data/host")
        command = [shutil.copy(gitea, root), "--work-path", root, "--config", root / "app.ini"]
        self._log = self.enter_context((root / "log").open("ab"))
        how = {
            "cwd": root,
            "env": {"HOME": str(root), "PATH": "/usr/bin:/bin"},
            "stdout": self._log,
            "stderr": self._log,
        }
        if os.geteuid() == 0:
            for path in [root, *root.rglob("*")]:
                os.chown(path, _NOBODY, _NOBODY)
            how |= {"user": _NOBODY, "group": _NOBODY}
        subprocess.run([*command, "migrate"], check=True, **how)
        account = f"--username {_OWNER} --password {_PASSWORD} --email owner@example.com --must-change-password=false"
        subprocess.run([*command, "admin", "user", "create", *account.split()], check=True, **how)
        self._start([*command, "web"], **how)
        self._start([nginx, "-p", root, "-c", "nginx.conf", "-e", "stderr"], stderr=self._log)
        self._start([socks, "-i", "127.0.0.1", "-p", str(ports["socks"])], stderr=self._log)
        wait_until(lambda: all(map(listens, ports.values())), 60)
        self.token = self.api(f"users/{_OWNER}/tokens", name="tests", scopes=["write:repository"])["sha1"]

    def repository(self, name, **options):
        """Returns its address through nginx."""
        self.api("user/repos", name=name, private=True, **options)
        return self.url(name)

    def url(self, name, way="front"):
        return f"{'ssh://git@' if way == 'ssh' else 'http://'}127.0.0.1:{self.ports[way]}/{_OWNER}/{name}.git"

    def folder(self, name):
        return self.root / "data" / "gitea-repositories" / _OWNER / f"{name}.git"

    def environment(self):
        tokens = ("SESSION_SYNC_TOKEN", f"SESSION_SYNC_TOKEN_127_0_0_1___{self.ports['front']}")
        return dict.fromkeys(tokens, self.token) | {"ALL_PROXY": f"socks5h://127.0.0.1:{self.ports['socks']}"}

    def deploy_key(self, name, *, read_only):
        """Returns the variables that log in with it."""
        key = self.new_key(f"{name}-{read_only}")
        self.api(f"repos/{_OWNER}/{name}/keys", title=key.name, key=Path(f"{key}.pub").read_text(), read_only=read_only)
        return {"GIT_SSH_COMMAND": f"ssh -F /dev/null -i {key} -oUserKnownHostsFile={self.root}/known_hosts"}

    def protect(self, name, **rules):
        self.api(f"repos/{_OWNER}/{name}/branch_protections", rule_name="main", **rules)

    def new_key(self, name):
        subprocess.run([need("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", self.root / name], check=True)
        return self.root / name

    def api(self, path, **body):
        login = urllib3.make_headers(basic_auth=f"{_OWNER}:{_PASSWORD}")
        answer = urllib3.request(
            "POST", f"http://127.0.0.1:{self.ports['direct']}/api/v1/{path}", json=body, headers=login, timeout=60
        )
        assert answer.status < 300, answer.data
        return answer.json()

    def _start(self, command, **options):
        self.callback(self.enter_context(subprocess.Popen(command, **options)).kill)
