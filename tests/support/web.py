"""The real harness's web host, driven through the calls that its own page makes."""

import json
import os
import re
import signal
import subprocess
import sys
import urllib.request
import uuid
from pathlib import Path

from tests.support.fake_model import Reply, call, subagent
from tests.support.servers import wait_until

if sys.platform == "win32":
    import deepseek_harness_runtime

    DSH = list(deepseek_harness_runtime.resolve_bundled_launch_args())
else:
    DSH = [str(Path(sys.executable).with_name("dsh"))]


def obey(request):
    """A router for the fake model that does what the prompt says, such as `slow: 9` or `ask after: 3` (seconds)."""
    order = re.search(r"\b(slow|ask after|job|subagent): (.+)", request.last_text())
    if not (order and request.body.get("tools")):
        return None
    kind, rest = order.groups()
    if kind == "slow":
        return Reply("That took a while.", delay=float(rest.split()[0]))
    if kind == "ask after":
        beyond_the_sandbox = {"sandbox_permissions": "danger-full-access", "justification": "Needed"}
        arguments = {"file_path": "../approved.txt", "content": "x", **beyond_the_sandbox}
        return Reply(tool="write", arguments=arguments, delay=float(rest.split()[0]))
    if kind == "job":
        return call("bash", command=rest, description="Run a job", run_in_background=True)
    return subagent(rest)


class WebHost:
    def __init__(self, computer, model, program=DSH):
        self.computer = computer
        environment = computer.environment | {
            "DSH_TELEMETRY_DISABLED": "1",
            "DEEPSEEK_BASE_URL": model.url,
            "DEEPSEEK_API_KEY": "fake",
        }
        output = computer.root / "web.log"
        with output.open("w") as log:
            command = [*computer.launcher, *program, "--profile", "web", "--no-open", "--port", "0"]
            self._process = subprocess.Popen(
                command, env=environment, cwd=computer.project, stdout=log, stderr=log, start_new_session=True
            )
        address = wait_until(
            lambda: re.search(r"(http://127\.0\.0\.1:\d+)(/\?token=\S+)?\s", output.read_text("utf-8")), 120
        )
        self.url, self._origin = address[0].strip(), address[1]
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        )
        self._opener.open(self.url).close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()

    def kill(self):
        self.signal(signal.SIGKILL)

    def signal(self, number):
        os.killpg(self._process.pid, number)

    def with_companion(self):
        wait_until(lambda: self.computer.json("companion", "status")["hosts"])
        return self

    def turn(self, session, text):
        """Returns once the turn has ended."""
        self.prompt(session.id, text)
        wait_until(lambda: text in self.computer.session(session).prompts)

    def call(self, method, key="request", /, **request):
        body = {"type": "client-request", "rpcId": "1", "method": method}
        result = self._post(method, body | {"payload": {"args": {key: request} if key else request}})["result"]
        assert result["ok"], result
        return result.get("value")

    def page(self, act=None, id=None, **more):
        """What our part of the page asks the companion."""
        return self._post("session-sync", {"act": act, "id": id, **more})

    def sync_now(self):
        [button, _] = self.page()["model"]["summary"]["buttons"]
        return self.page(action=button["action"])["outcome"]

    def command(self, id, line):
        return self.call("commands/execute", None, agentId=id, line=line, submittedAttachments=[])

    def _post(self, path, body):
        headers = {"Content-Type": "application/json"}
        post = urllib.request.Request(f"{self._origin}/api/{path}", json.dumps(body).encode(), headers)
        with self._opener.open(post) as response:
            return json.load(response)

    def titles(self):
        items = self.call("session/list", "_request")["items"]
        return {item["sessionId"]: item.get("projections", {}).get("values", {}).get("title") for item in items}

    def prompt(self, id, text):
        content = [{"type": "text", "text": text}]
        self.call("session/prompt", sessionId=id, requestId=str(uuid.uuid4()), mode="queue", content=content)
