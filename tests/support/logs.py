"""Writes and reads session logs as the harness does, sharing no code with the product."""

import base64
import hashlib
import itertools
import json
import random
import re
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import zstandard

_clock = itertools.count(int(time.time() * 1000) - 3_600_000)
_compressor = zstandard.ZstdCompressor(write_checksum=True, write_content_size=False)
APPEND = {"surfaceOp": "append"}
FULL_ACCESS = ("danger-full-access", "never")


def line(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace") + b"\n"


def escape(text):
    units = text.encode("utf-16-be")
    codes = [int.from_bytes(units[at : at + 2], "big") for at in range(0, len(units), 2)]
    return "".join(chr(code) if re.match(r"[A-Za-z0-9._-]", chr(code)) else f"~{code:04X}" for code in codes)


def text_block(text):
    return {"type": "text", "text": text}


def message(role, content, source):
    return {"content": content, "source": source, "role": role, "id": str(uuid.uuid4())}


def prompts_in(rows):
    """What the user asked in each closed turn."""
    closed, pending = [], []
    for row in rows:
        if row["type"] == "user/message" and row["data"]["source"]["kind"] == "user":
            pending.append(row["data"]["content"][0]["text"])
        elif row["type"] == "turn/end":
            closed, pending = closed + pending, []
    return closed


class Session:
    def __init__(self, path):
        self.path = Path(path)
        self.home = self.path.parents[3]
        self._position = None

    @classmethod
    def create(cls, home, cwd, id=None, *, version=4, compressed=True, permissions=("workspace-write", "ask"), **more):
        id = id or f"session-{uuid.uuid4()}"
        key = re.sub(r"[/\\:]+", "-", str(cwd)).strip("-")
        project = f"--{escape(key)}--"
        name = f"session{f'.v{version}' if version else ''}.jsonl{'.zstd' if compressed else ''}"
        session = cls(Path(home, "sessions", project, escape(id), name))
        session.path.parent.mkdir(parents=True, exist_ok=True)
        header = {"type": "session", "version": version, "id": id, "createdAt": next(_clock), "cwd": str(cwd)}
        session.path.write_bytes(session.frame(line(header | {"isSeeded": False, "delegationDepth": 0} | more)))
        if permissions:
            session.set_permissions(*permissions)
        return session

    @classmethod
    def find(cls, home, id):
        paths = sorted(Path(home).glob(f"sessions/*/{escape(id)}/session*.jsonl*"))
        return cls(paths[-1]) if paths else None

    def frame(self, data):
        return _compressor.compress(data) if self.path.suffix == ".zstd" else data

    def lines(self):
        with self.path.open("rb") as file:
            if self.path.suffix == ".zstd":
                file = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
            return file.read().split(b"\n")[:-1]

    @property
    def header(self):
        return json.loads(self.lines()[0])

    @property
    def id(self):
        return re.sub(r"~([0-9A-F]{4})", lambda match: chr(int(match[1], 16)), self.path.parent.name)

    @property
    def rows(self):
        rows = [json.loads(each) for each in self.lines()[1:]]
        assert [row["seq"] for row in rows] == list(range(len(rows)))
        return rows

    @property
    def prompts(self):
        return prompts_in(self.rows)

    @property
    def all_prompts(self):
        """The prompts, with that of a turn which is still open."""
        messages = [row["data"] for row in self.rows if row["type"] == "user/message"]
        return [each["content"][0]["text"] for each in messages if each["source"]["kind"] == "user"]

    def last(self, kind):
        return next((row["data"] for row in reversed(self.rows) if row["type"] == kind), None)

    @property
    def title(self):
        return (self.last("session/title") or {}).get("title")

    @property
    def is_in_a_turn(self):
        return [row["type"] for row in self.rows if row["type"] in ("turn/start", "turn/end")][-1:] == ["turn/start"]

    def position(self):
        """The next seq and the number of turns begun, re-read only if someone else wrote."""
        status = self.path.stat()
        if not self._position or self._position[0] != (status.st_ino, status.st_size):
            rows = self.rows
            self._position = (status.st_ino, status.st_size), len(rows), sum(r["type"] == "turn/start" for r in rows)
        return self._position[1:]

    def append(self, *events):
        """One frame. An event is (type, data) or (type, data, further keys)."""
        seq, turns = self.position()
        rows = [
            line({"type": kind, "seq": seq + offset, "time": next(_clock), "data": data, **(more[0] if more else {})})
            for offset, (kind, data, *more) in enumerate(events)
        ]
        with self.path.open("ab") as file:
            file.write(self.frame(b"".join(rows)))
        status = self.path.stat()
        turns += sum(event[0] == "turn/start" for event in events)
        self._position = (status.st_ino, status.st_size), seq + len(rows), turns
        return self

    def begin_turn(self, prompt, *blocks):
        seq, turn = self.position()
        turn += 1
        asked = message("user", [text_block(prompt), *blocks], {"kind": "user"})
        surface = {"surfaceOp": "append"}
        step = {"turn": turn, "step": 1}
        system = step | {"message": message("system", [text_block("You are an agent.")], {"kind": "system-prompt"})}
        title = {"title": prompt[:40], "messageSeqs": [seq + 5], "source": {"kind": "fallback"}}
        return self.append(
            ("agent/inbox/spliced", {"target": "next-turn", "start": 0, "inserted": [asked]}),
            ("turn/start", {"turn": turn}),
            ("agent/inbox/spliced", {"target": "next-turn", "start": 0, "removedCount": 1, "inserted": []}),
            ("step/start", step),
            *([("system/message", system, surface)] if turn == 1 else []),
            ("user/message", asked, surface),
            *([("session/title", title)] if turn == 1 else []),
        )

    def end_turn(self, answer="Done.", *events):
        _, turn = self.position()
        step = {"turn": turn, "step": 1}
        model = {"kind": "model", "provider": "deepseek-official", "model": "deepseek-v4-flash"}
        said = step | {"message": message("assistant", [text_block(answer)], model), "stream": []}
        self.append(("assistant/message", said, {"surfaceOp": "append"}), *events)
        return self.append(("step/end", step), ("turn/end", {"turn": turn, "reason": {"kind": "completed"}}))

    def turn(self, prompt, answer="Done.", *, blocks=(), events=()):
        return self.begin_turn(prompt, *blocks).end_turn(answer, *events)

    @staticmethod
    def queued(prompt):
        """The event of a prompt that is typed while a turn runs."""
        inserted = [message("user", [text_block(prompt)], {"kind": "user"})]
        return "agent/inbox/spliced", {"target": "next-turn", "start": 0, "inserted": inserted}

    def view(self):
        """What merely opening a session writes."""
        return self if self.rows[-1]["type"] == "session/end-seed" else self.append(("session/end-seed", {}))

    def rename(self, title):
        return self.append(("session/title", {"title": title, "messageSeqs": [], "source": {"kind": "user"}}))

    def delete_message(self, text):
        """What a plugin's delete button writes."""
        [seq] = [row["seq"] for row in self.rows if row["type"].endswith("/message") and text in json.dumps(row)]
        replaces = {"surfaceOp": {"op": "replace", "startSeq": seq, "endSeq": seq}, "sourceEventSeqs": [seq]}
        return self.append(
            ("user/message", message("user", [text_block("[removed]")], {"kind": "plugin:tidy"}), replaces)
        )

    def delete_turn(self, turn):
        """Delete every message of a closed turn at once."""
        start, end = (
            [row["seq"] for row in self.rows if row["type"] == kind][turn - 1] for kind in ("turn/start", "turn/end")
        )
        seqs = [row["seq"] for row in self.rows[start:end] if "surfaceOp" in row and row["type"] != "system/message"]
        replaces = {"surfaceOp": {"op": "replace", "startSeq": seqs[0], "endSeq": seqs[-1]}, "sourceEventSeqs": seqs}
        return self.append(
            ("user/message", message("user", [text_block("[removed]")], {"kind": "plugin:tidy"}), replaces)
        )

    def set_permissions(self, mode, policy):
        return self.append(
            ("permission/preset", {"preset": mode}),
            ("sandbox/mode", {"mode": mode}),
            ("approval/policy", {"policy": policy}),
        )

    def delegate(self, prompt, **options):
        """A turn that starts a subagent, which is returned."""
        header = self.header
        depth = header["delegationDepth"] + 1
        child = Session.create(
            self.home,
            header["cwd"],
            str(uuid.uuid4()),
            parentSession=self.id,
            origin="subagent",
            delegationDepth=depth,
            **options,
        ).turn(prompt)
        entry = {"version": 0, "childId": child.id, "childCreatedAt": child.header["createdAt"], "mode": "continuable"}
        self.turn(f"Delegate: {prompt}", events=[("subagent/catalog", entry | {"label": "Child"})])
        return child

    def fork(self):
        rows = self.lines()[1:]
        fork = Session.create(self.home, self.header["cwd"], permissions=None, parentSession=self.id, isSeeded=True)
        with fork.path.open("ab") as file:
            file.write(fork.frame(b"\n".join([*rows, b""])))
        return fork.append(("session/end-seed", {"inherited": True}))

    def attach(self, data, name=None):
        """Store an image, or a file if it has a name, and return the block that refers to it."""
        digest = hashlib.sha256(data).hexdigest()
        path = attachment_path(self.home, data, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        reference = {"attachmentId": f"sha256:{digest}", "bytes": len(data)}
        if name:
            return {"type": "file", "attachment": reference | {"name": name}}
        return {"type": "image", "attachment": reference | {"mediaType": "image/png", "width": 1, "height": 1}}

    @contextmanager
    def locked(self):
        import fcntl

        with (self.path.parent / "session.lock").open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield self


def attachment_path(home, data, name=None):
    digest = hashlib.sha256(data).hexdigest()
    root = Path(home, "attachments", "v1")
    return root / "files" / digest[:2] / digest / name if name else root / "objects" / digest[:2] / digest


def noise(size, seed=0):
    """Text that does not compress much."""
    return base64.b64encode(random.Random(seed).randbytes(size * 3 // 4)).decode()
