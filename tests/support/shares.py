"""A share, with short ways to do what its owner and viewers do."""

import json
import os
import time
import zlib
from contextlib import suppress
from unittest import mock

import msgspec
from dulwich.object_store import iter_tree_contents
from dulwich.repo import Repo

from session_sync.local.folders import Folders
from session_sync.security import encryption
from session_sync.share.wire.crypto import Identity
from session_sync.share.wire.link import parse_link
from session_sync.share.wire.messages import Mailbox, ViewerState
from session_sync.share.wire.relay import MessageCodec
from session_sync.system import clock
from tests.support.repository import Repository


class Shared:
    def __init__(self, owner, session, relay, *options):
        self.owner, self.session = owner, session
        made = owner.json("share", "create", session.id, "--relay", relay, "--yes", *options)
        self.id, self.link = made["id"], made["link"]
        self.branch = Repository(relay.path, f"share/{self.id}") if isinstance(relay, Repository) else None

    def join(self, viewer, name=None):
        return viewer.json("share", "join", self.link, "--name", name or viewer.name)["fingerprint"]

    def admit(self, viewer):
        self.do("approve", self.join(viewer))
        return viewer

    def do(self, verb, *arguments, code=0):
        return self.owner.run("share", verb, self.id, *arguments, code=code)

    def serve(self, *options, code=0):
        return self.owner.run("share", "serve", *options, code=code)

    def by(self, viewer, verb, *arguments, code=0):
        return viewer.run("share", verb, self.id, *arguments, code=code)

    def standing(self, viewer):
        return viewer.json("share", "status", self.link, code=None)["shares"][0]

    def state(self, viewer):
        """The viewer's state. Only `admitted` may come with exit code 0."""
        state = self.standing(viewer)["state"]
        assert (viewer.run("share", "status", self.link, code=None).code == 0) == (state == "admitted")
        return state

    def outcome(self, viewer):
        return self.standing(viewer)["requests"][-1]["state"]

    def forks(self, viewer):
        return [self.owner.session(each["id"]) for each in self.standing(viewer)["forks"]]

    def audit(self, action=None):
        entries = self.owner.json("share", "audit", self.id)["entries"]
        return [
            each.get("detail", "") if action else each["action"] for each in entries if action in (None, each["action"])
        ]

    @property
    def authority(self):
        return self.owner.own / "shares" / self.id / "share.json"

    @property
    def grants(self):
        """The authority, apart from the time of the last publication."""
        return json.loads(self.authority.read_bytes()) | {"serial": None}

    def codec(self, computer):
        """For writing and opening messages as that person, without the command line's manners."""
        with mock.patch.dict(os.environ, computer.environment):
            identity = Identity(Folders())
        return MessageCodec(parse_link(self.link), identity), identity

    def every_file_ever(self):
        with Repo(self.branch.path) as repo:
            trees = [entry.commit.tree for entry in repo.get_walker([self.branch.tip])]
            entries = {each for tree in trees for each in iter_tree_contents(repo.object_store, tree)}
            return [(each.path.decode(), repo[each.sha].data) for each in entries]


def all_that_opens(shared, viewer):
    """Every byte that this viewer's key, and any key that it leads to, gets out of the relay's history."""
    _, identity = shared.codec(viewer)
    files, opened, keys = shared.every_file_ever(), [], {parse_link(shared.link).secret}
    for _, data in files:
        with suppress(encryption.VerificationError):
            opened.append(identity.unseal(data))
            viewer_state = msgspec.msgpack.decode(opened[-1][96:], type=ViewerState)
            keys |= {each.key for stream in viewer_state.streams for each in stream.payloads}
    for key, data in [(key, data) for key in keys for _, data in files]:
        with suppress(encryption.VerificationError, zlib.error):
            opened.append(encryption.decrypt(key, data))
            opened.append(zlib.decompress(opened[-1]))
    return b"".join(opened)


def send_as(shared, viewer, *requests, secret=None):
    codec, identity = shared.codec(viewer)
    mailbox = Mailbox(secret or parse_link(shared.link).secret, viewer.name, list(requests))
    shared.branch.commit(f"inbox/{codec.tag(identity.public)}", codec.seal_mailbox(mailbox))


def hours_later(hours):
    return mock.patch.object(clock, "now_ms", lambda: int((time.time() + hours * 3600) * 1000))


def unsigned(session):
    """A session's prompts, without the line that names the viewer."""
    return [prompt.partition("shared session]\n")[2] or prompt for prompt in session.prompts]


def imported(owner, session, viewer, *options):
    """Export a session, import it for the viewer, and return the copy."""
    file = owner.root / "session.share"
    key = owner.json("share", "export", session.id, file, "--yes", *options)["key"]
    return viewer.session(viewer.json("share", "import", file, "--key", key, "--workspace", viewer.project)["id"])


def all_rows_of(computer):
    return b"\n".join(line for session in computer.sessions() for line in session.lines())
