"""A bare repository as other programs see it. Reading uses dulwich, writing and checking stock git."""

import json
import os
import shutil
import stat
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from dulwich.object_store import commit_tree_changes, iter_tree_contents
from dulwich.objects import Blob
from dulwich.repo import Repo

from tests.support.logs import escape, prompts_in
from tests.support.plugin import ID
from tests.support.sealed import unsealed


def need(program, path=None):
    """The program's path. Without it a test is skipped, except in CI, which must install it."""
    found = shutil.which(program, path=path or f"{os.environ['PATH']}:/usr/sbin")
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return found


def tool(program):
    """One of those that `.ci/run` installs beside the project."""
    return need(program, str(Path(__file__).parents[2] / ".tools" / "bin"))


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "init.defaultBranch=main"]
    command = [need("git"), *identity, "-C", folder, *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout + finished.stderr


class Repository:
    def __init__(self, path, branch="main", key=None):
        self.key = key
        """If set, those who join give it, and files are read through it."""
        self._ref = f"refs/heads/{branch}".encode()
        self.path = Path(path)
        if not self.path.exists():
            Repo.init_bare(self.path, mkdir=True, default_branch=b"main").close()

    def __str__(self):
        return str(self.path)

    @property
    def tip(self):
        with Repo(self.path) as repo:
            return repo.refs.follow(self._ref)[1]

    @property
    def commits(self):
        with Repo(self.path) as repo:
            return sum(1 for _ in repo.get_walker([self.tip])) if self.tip else 0

    def files(self):
        blobs = self.blobs()
        return unsealed(blobs, self.key) if self.key and "session-sync.seal" in blobs else blobs

    def blobs(self):
        with Repo(self.path) as repo:
            entries = iter_tree_contents(repo.object_store, repo[self.tip].tree) if self.tip else []
            return {each.path.decode(): repo[each.sha].data for each in entries if not stat.S_ISDIR(each.mode)}

    def holds(self, text):
        """Whether any object, reachable or not, has these bytes."""
        with Repo(self.path) as repo:
            return any(text.encode() in repo[name].as_raw_string() for name in repo.object_store)

    def table(self, name):
        """The rows of all its shards."""
        shards = [json.loads(data) for path, data in self.files().items() if path.startswith(f"extras/{name}/")]
        return {key: row for shard in shards for key, row in shard.items()}

    def states(self):
        return {id: choice[1] for id, (choice, *_) in self.table("records").items()}

    def title_of(self, session):
        return self.table("records")[session.id][1][1]

    def selected(self):
        """Where the plugin has a list, that list speaks for the ids that it can hold."""
        files = self.files()
        lists = [json.loads(files[path]) for path in ("sync.json", "extras/sync.json") if path in files]
        recorded = {id for id, state in self.states().items() if state == "selected"}
        listed = {entry["id"] for each in lists for entry in each["entries"]}
        return listed | {id for id in recorded if not (lists and ID.fullmatch(id))}

    def path_of(self, session):
        id = getattr(session, "id", session)
        endings = (f"/{id}.jsonl", f"sessions/{escape(id)}/log.jsonl")
        [path] = [path for path in self.files() if path.endswith(endings)]
        return path

    def prompts(self, path):
        data = self.files()[path if isinstance(path, str) else self.path_of(path)]
        return prompts_in(map(json.loads, data.split(b"\n")[1:-1]))

    def fsck(self):
        said = git(self.path, "fsck", "--strict", "--no-dangling", "--no-progress").splitlines()
        # A relay has no default branch, which git remarks on.
        assert [line for line in said if not line.startswith("notice:")] == []

    @contextmanager
    def checkout(self):
        """A stock clone, as the plugin has. What is changed in it gets committed and pushed."""
        with tempfile.TemporaryDirectory() as folder:
            git(folder, "clone", "-q", self.path, ".")
            yield Path(folder)
            git(folder, "add", "-A")
            git(folder, "commit", "-q", "--allow-empty", "-m", "from elsewhere")
            git(folder, "push", "-q", "origin", "HEAD:main")

    def rewrite(self, path, change):
        with self.checkout() as clone:
            (clone / path).write_bytes(change((clone / path).read_bytes()))

    def commit(self, path, data=None):
        """Replace one file, or a dictionary of them, quickly and without git."""
        with Repo(self.path) as repo:
            blobs = {name: Blob.from_string(each) for name, each in (path if data is None else {path: data}).items()}
            for blob in blobs.values():
                repo.object_store.add_object(blob)
            commit = repo[self.tip].copy()
            changes = [(name.encode(), 0o100644, blob.id) for name, blob in blobs.items()]
            commit.tree, commit.parents = commit_tree_changes(repo.object_store, commit.tree, changes), [self.tip]
            repo.object_store.add_object(commit)
        self.reset(commit.id)

    def reset(self, tip):
        (self.path / f"{self._ref.decode()}.lock").unlink(missing_ok=True)
        with Repo(self.path) as repo:
            repo.refs[self._ref] = tip

    def backup(self):
        """Returns a function that puts the whole repository back as it is now."""
        copy = Path(tempfile.mkdtemp(dir=self.path.parent), "backup")
        shutil.copytree(self.path, copy)

        def restore():
            shutil.rmtree(self.path)
            shutil.copytree(copy, self.path)

        return restore

    def hook(self, script):
        path = self.path / "hooks" / "pre-receive"
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
