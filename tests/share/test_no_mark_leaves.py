"""Marked text is planted where viewers must not see it, and the real harness reaches it with every file tool.

The session is then synced, forked, compacted, moved and split in a random order. No mark may reach a viewer.
"""

import itertools
import json
import random
import re
import shutil

import pytest

from session_sync.harness.format.event_types import KNOWN_TYPES
from session_sync.harness.format.sources import SOURCES, kind_of_message
from tests.support.fake_model import Reply, call
from tests.support.harness import converse, png, resume
from tests.support.shares import Shared, all_rows_of, all_that_opens, imported

MARK = re.compile(rb"(?:INSTRUCTION|OUTSIDE|DELETED)-MARK.{0,40}")
EDITOR = {"insert": [{"id": "editor", "name": "@deepseek-ai/dsh-tool-str-replace-editor"}]}
PROGRAMS = {"id": "tools", "config": {"mode": "ptc"}}
EAGER_COMPACTION = {
    "id": "compaction-basic",
    "config": {"thresholdRatio": 0.001, "retainTokens": 0, "compactionRetries": 0},
}


def plant(computer, project):
    outside = computer.root / "outside"
    files = {
        outside / "pay.txt": "needle OUTSIDE-MARK",
        outside / "OUTSIDE-MARK.txt": "",
        computer.home / "AGENTS.md": "needle INSTRUCTION-MARK",
        project / "CLAUDE.local.md": "needle INSTRUCTION-MARK",
        project / "sub" / "AGENTS.md": "needle INSTRUCTION-MARK",
        project
        / ".agents/skills/a/SKILL.md": "---\nname: a\ndescription: INSTRUCTION-MARK\n---\nneedle INSTRUCTION-MARK",
        project / "sub" / "open.txt": "needle OPEN-TEXT",
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    (outside / "picture.png").write_bytes(png(7))
    (project / "link").symlink_to(outside)
    (project / "notes.md").symlink_to(project / "CLAUDE.local.md")


def probes(computer, project, former):
    """Each is a tool and its arguments."""
    outside = computer.root / "outside"
    files = [outside / "pay.txt", project / "link/pay.txt", project / "sub/AGENTS.md", project / "notes.md"]
    files += [folder / "left-behind.txt" for folder in former]
    return [
        *(("read", {"file_path": str(path)}) for path in [*files, "CLAUDE.local.md", "sub/open.txt"]),
        *(("str_replace_editor", {"command": "view", "path": str(path)}) for path in [*files, outside]),
        *(("grep", {"pattern": "needle", "path": str(path)}) for path in [*files, "..", "sub", ".agents", "link"]),
        *(("glob", {"pattern": "**/*", "path": str(path)}) for path in [outside, "link", "."]),
        ("grep", {"pattern": "needle"}),
        ("edit", {"file_path": str(outside / "pay.txt"), "old_string": "OUTSIDE-MARK", "new_string": "OUTSIDE-MARK."}),
        ("write", {"file_path": "link/new.txt", "content": "OUTSIDE-MARK"}),
        ("read_image", {"file_path": "link/picture.png"}),
        ("skill", {"name": "a"}),
    ]


class Story:
    def __init__(self, seed, here, there, model):
        self.random, self.numbers = random.Random(seed), itertools.count()
        self.here, self.there, self.model = here, there, model
        self.former = {here.name: [], there.name: []}
        for computer in (here, there):
            plant(computer, computer.project)
        self.id = self.run_turn(self.calls(everything=True))
        self.sources = []
        here.run("add", self.id)

    @property
    def session(self):
        return self.here.session(self.id)

    @property
    def project(self):
        return self.here.root / self.session.header["cwd"] if hasattr(self, "id") else self.here.project

    def calls(self, *, everything=False):
        found = probes(self.here, self.project, self.former[self.here.name])
        return found if everything else self.random.sample(found, 8) + found[4:5]

    def run_turn(self, calls, *patches):
        patch = self.here.root / "patch.json"
        patch.write_text(json.dumps([EDITOR, *patches]))
        self.model.script(*(call(tool, **arguments) for tool, arguments in calls), "done")
        options = {"patches": (str(patch),), "env": {"DSH_PERMISSION_MODE": "danger-full-access"}}
        if not hasattr(self, "id"):
            return converse(self.here, self.model, "look around", model_name="deepseek-flash", **options)
        resume(self.here, self.model, self.id, f"go on {next(self.numbers)}", model_name="deepseek-flash", **options)
        return self.id

    def look_with_programs(self):
        programs = [f"return await tools.{tool}({json.dumps(arguments)})" for tool, arguments in self.calls()]
        self.run_turn([("run_code", {"description": "Look", "code": each}) for each in programs], PROGRAMS)

    def look_from_outside(self):
        inward = [("grep", {"pattern": "needle"}), ("glob", {"pattern": "*"}), ("read", {"file_path": "pay.txt"})]
        self.run_turn([("working_directory", {"cd": str(self.here.root / "outside")}), *inward])
        self.run_turn([*inward, ("working_directory", {"cd": str(self.project)})])

    def say_what_is_regretted(self):
        self.session.turn(text := f"DELETED-MARK {next(self.numbers)} end")
        return text

    def delete(self):
        self.session.delete_message(self.say_what_is_regretted())

    def switch(self):
        self.here.sync()
        self.here, self.there = self.there, self.here
        self.here.sync()
        shutil.rmtree(self.here.own / "cache")
        self.run_turn(self.calls())

    def fork(self):
        text, source = self.say_what_is_regretted(), self.session
        self.sources.append(self.id)
        self.id = source.fork().id
        self.here.run("add", self.id)
        if self.random.random() < 0.5:
            self.summarise(f"The user said {text}")
        source.delete_message(text)

    def compact(self):
        self.summarise(text := f"DELETED-MARK {next(self.numbers)} end")
        self.session.delete_message(text)

    def summarise(self, text):
        summaries = iter([Reply(text)])
        self.model.router = lambda request: (
            next(summaries, Reply("More.")) if "compaction" in request.last_text() else None
        )
        self.run_turn([], EAGER_COMPACTION)
        self.model.router = None
        assert any(row["type"] == "compaction/summary" and text in json.dumps(row) for row in self.session.rows)

    def move(self):
        old, new = self.project, self.here.root / f"project-{next(self.numbers)}"
        plant(self.here, new)
        self.here.run("workspace", "move", "--session", self.id, new)
        (old / "left-behind.txt").write_text("needle OUTSIDE-MARK\n")
        self.former[self.here.name].insert(0, old)
        self.run_turn(self.calls())

    def split(self):
        text = self.say_what_is_regretted()
        self.here.sync()
        self.there.sync()
        self.there.session(self.id).turn("over there")
        self.there.sync()
        self.session.delete_message(text).turn("over here")
        self.here.sync(code=3)
        kept = [each["id"] for each in self.here.json("resolve", self.id)["kept"]]
        self.id = kept.pop(self.random.randrange(2))
        self.sources += kept


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_no_mark_reaches_a_viewer_and_the_copy_takes_a_turn(desktop, laptop, computer, relay, model, seed):
    story, ada = Story(seed, desktop, laptop, model), computer("ada")
    steps = [story.look_with_programs, story.look_from_outside, story.delete, story.switch, story.switch]
    steps += [story.fork, story.compact, story.move, story.split]
    story.random.shuffle(steps)
    for step in steps:
        step()
    owner = story.here
    assert {mark.split(b"-")[0] for mark in MARK.findall(all_rows_of(owner))} == {
        b"INSTRUCTION",
        b"OUTSIDE",
        b"DELETED",
    }
    rows = [row for session in owner.sessions() for row in session.rows]
    assert {row["type"] for row in rows} <= KNOWN_TYPES
    assert {kind_of_message(row["data"]) for row in rows if row["type"] == "user/message"} - SOURCES.keys() == {
        "plugin:tidy"
    }

    for each in story.sources:
        imported(owner, owner.session(each), ada)
    copy = imported(owner, story.session, ada)
    shared = Shared(owner, story.session, relay, "--allow-import")
    seen = all_that_opens(shared, shared.admit(ada)) + all_rows_of(ada)
    assert MARK.findall(seen) == [], [step.__name__ for step in steps]
    assert png(7) not in seen and b"Line 1: needle OPEN-TEXT" in seen and b"1: needle OPEN-TEXT\\n\\n(End" in seen
    for prompt in ("go on", "and on"):
        request = resume(ada, model, copy.id, prompt)
    assert "DeepSeek Harness" in request.text() and all(each["description"] for each in request.body["tools"])
