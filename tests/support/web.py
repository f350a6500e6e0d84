"""The real harness's web host, driven through the calls that its own page makes."""

import json
import re
import subprocess
import sys
import urllib.request
import uuid
from pathlib import Path

from tests.support.servers import wait_until

DSH = [str(Path(sys.executable).with_name("dsh"))]


class WebHost:
    def __init__(self, computer, model, program=DSH):
        environment = computer.environment | {
            "DSH_TELEMETRY_DISABLED": "1",
            "DEEPSEEK_BASE_URL": model.url,
            "DEEPSEEK_API_KEY": "fake",
        }
        output = computer.root / "web.log"
        with output.open("w") as log:
            command = [*program, "--profile", "web", "--no-open", "--port", "0"]
            self._process = subprocess.Popen(command, env=environment, cwd=computer.project, stdout=log, stderr=log)
        address = wait_until(lambda: re.search(r"(http://127\.0\.0\.1:\d+)/\?token=\S+", output.read_text()), 120)
        self.url, self._origin = address[0], address[1]
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        )
        self._opener.open(self.url).close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()

    def call(self, method, key="request", **request):
        body = {"type": "client-request", "rpcId": "1", "method": method, "payload": {"args": {key: request}}}
        post = urllib.request.Request(
            f"{self._origin}/api/{method}", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with self._opener.open(post) as response:
            result = json.load(response)["result"]
        assert result["ok"], result
        return result["value"]

    def titles(self):
        items = self.call("session/list", "_request")["items"]
        return {item["sessionId"]: item.get("projections", {}).get("values", {}).get("title") for item in items}

    def prompt(self, id, text):
        content = [{"type": "text", "text": text}]
        self.call("session/prompt", sessionId=id, requestId=str(uuid.uuid4()), mode="queue", content=content)
