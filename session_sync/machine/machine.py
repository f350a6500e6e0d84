"""Defines `Machine`, through which a command reaches the settings, the harness home and session-sync's own files."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UserError, as_user_errors
from session_sync.harness.format.capabilities import Capabilities
from session_sync.harness.home.home import Home
from session_sync.harness.home.registry import Registry, read_registry
from session_sync.harness.logs.catalog import Catalog
from session_sync.harness.logs.log import Logs
from session_sync.harness.logs.sandbox_limit import max_sandbox_mode_in
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, sentences, tr
from session_sync.local.folders import Folders
from session_sync.local.identity import MachineIdentity
from session_sync.local.keyring import Keyring
from session_sync.local.selection import Selection, SelectionFile, Selections
from session_sync.local.settings import Settings
from session_sync.local.state import State, state_file
from session_sync.machine.harness_release import find_capabilities
from session_sync.machine.labels import Labels
from session_sync.system.files import file_stamp
from session_sync.system.progress import Progress, silently

if TYPE_CHECKING:
    from session_sync.git.branch import Branch
    from session_sync.repo.connection import Connection
    from session_sync.repo.repository import Repository


class Machine:
    """This computer as one command sees it: its settings, its harness home and session-sync's own files.

    The settings and the list of sessions are read only once. After a long wait, continue with `reloaded()`.
    """

    def __init__(self, folders: Folders, progress: Progress = silently, settings: Settings | None = None) -> None:
        """Load the settings, unless `settings` are given, and set up access to the harness home and our own files."""
        self.folders = folders
        self.progress = progress
        self.settings_stamp = file_stamp(folders.settings_file)
        """The file stamp of the settings file, taken before that file was read."""
        saved = settings or Settings.load(folders)
        self.settings = saved.in_effect()
        """The settings, with the overrides from environment variables applied."""
        self.home_settings = saved.harness_home, saved.sessions_root
        """The two settings that locate the sessions, as they are saved, without any override."""
        root = self.settings.sessions_root
        self.home = Home(Path(self.settings.harness_home), Path(os.path.expanduser(root)) if root else None)
        self.logs = Logs(self.home, folders.log_cache)
        self.warnings: dict[str, Diagnostic] = {}
        self.touched: set[str] | None = None
        """The synced sessions' files that changed since the last sync, or None if not all were checked yet."""
        self.identity = MachineIdentity(folders)
        """The random ids that tell this machine from all others."""
        # This file holds one `Selection` for each repository that this machine has used.
        self.selections = SelectionFile(folders, self._upgrade_selection)
        self._keyrings: dict[str, Keyring] = {}
        self._max_sandbox_mode = ""
        self._lock = threading.Lock()

    @property
    def connection(self) -> "Connection":
        """Return the settings for connecting to the remote. Nothing is opened yet."""
        from session_sync.git.address import check_branch_name
        from session_sync.repo.connection import Connection

        self.require_remote()
        settings = self.settings
        # `token_command` is the user's shell command that prints an access token for HTTPS.
        return Connection(settings.remote, check_branch_name(settings.branch), settings.timeout, settings.token_command)

    def require_remote(self) -> None:
        """Raise a `UserError` if no remote is set for syncing."""
        if not self.settings.remote:
            remedy: Text = tr("Run: {command}", command=own_command("init", "REMOTE"))
            # This machine has been used for sharing, so the user may not need a remote at all. Say so.
            if self.folders.shares.exists():
                note = tr("The `share` commands work without one, and for a timer a plain `init` is enough.")
                remedy = sentences(note, tr("To sync sessions, run: {command}", command=own_command("init", "REMOTE")))
            raise UserError(Code.NOT_SET_UP, tr("No remote is set for syncing on this machine."), remedy)

    @property
    def target(self) -> str:
        """Return the remote and branch as `remote#branch`, which is how our files name a repository."""
        from session_sync.git.address import parse_address

        self.require_remote()
        return f"{parse_address(self.settings.remote).text}#{self.settings.branch}"

    def max_sandbox_mode(self) -> str:
        """Return the most permissive sandbox mode that a received session may have here. It is worked out once."""
        with self._lock:
            self._max_sandbox_mode = self._max_sandbox_mode or max_sandbox_mode_in(self.home)
        return self._max_sandbox_mode

    def reloaded(self) -> "Machine":
        """Return a new `Machine` that reads the settings and the list of sessions again."""
        return Machine(self.folders, self.progress)

    def warn(self, warning: Diagnostic) -> None:
        """Keep a warning for the command to report. It replaces an earlier warning with the same code."""
        self.warnings[warning.code] = warning

    @contextmanager
    def repository(self, *, wait: float = 5) -> Iterator["Repository"]:
        """Yield the repository for a command other than a sync, holding the lock that allows one run at a time.

        `wait` is how many seconds to wait for that lock.
        """
        with (
            self.folders.run_lock(wait=wait),
            as_user_errors(),
            self.connection.open(self.folders, self.progress) as branch,
        ):
            yield self.repository_on(branch)

    def repository_on(self, branch: "Branch") -> "Repository":
        """Return the repository on an open branch. The caller must hold the lock that allows one run at a time."""
        from session_sync.repo.opening import StoreOpener
        from session_sync.repo.repository import Repository

        # Another run may have changed the keys before we got the lock, so the cached keyrings are read again.
        self._keyrings.clear()
        # The opener detects whether the branch is plain or encrypted. `writer` is this machine's name in the seal.
        opener = StoreOpener(
            branch, self.keyring(), lambda: self.identity.names.writer, self.folders.cache / "inventory"
        )
        return Repository(branch, opener, self.identity, self.settings.host, self.folders.artifact_cache)

    def keyring(self, target: str = "") -> Keyring:
        """Return the saved encryption keys, with the note of which key the repository at `target` uses.

        `target` is a `remote#branch`, and defaults to this machine's. The caller must not change the keyring of any
        other target.
        """
        from session_sync.git.address import parse_address

        target = target or self.target
        if target not in self._keyrings:
            remote, _, branch = target.rpartition("#")
            host, path = parse_address(remote).identity
            legacy_target = f"{host}:{path}#{branch}"  # Release 0.2 filed the repository's key under this name.
            self._keyrings[target] = Keyring(self.folders, target, legacy_target)
        return self._keyrings[target]

    def capabilities(self) -> Capabilities:
        """Return which log format and event types this machine's harness can read."""
        return find_capabilities(self.home, self.settings, self.folders.cache)

    @property
    def id(self) -> str:
        """Return the random id that tells this machine from all others, even those with the same host name."""
        return self.identity.names.id

    @property
    def copy_name(self) -> str:
        """Return the name of this machine's conflict copies: its host name, made safe for a path, and its id."""
        safe_host = re.sub(r"[^A-Za-z0-9._-]+", "_", self.settings.host).lstrip(".")[:32]
        return f"{safe_host}-{self.id}"

    def load_state(self) -> State:
        """Return what this machine remembers from the last sync, or an empty `State` if nothing is saved."""
        return state_file(self.folders).load() or State()

    def save_state(self, state: State) -> None:
        state_file(self.folders).save(state)

    def load_selection(self) -> Selection:
        """Return the selection of the repository at this machine's remote. The caller must not change it."""
        # `target` is `remote#branch`. A repository that has no saved selection yet gets an empty one.
        address = self.target if self.settings.remote else ""
        return self.selections.load().find(address) or Selection(address)

    @contextmanager
    def editing_selection(self) -> Iterator[Selection]:
        """Yield the selection of this machine's repository for editing, and save any change afterwards."""
        with self.selections.editing() as selections:
            # There is one selection for each repository, and `target` (`remote#branch`) names this machine's.
            yield selections.get_or_create(self.target)

    def _upgrade_selection(self, earlier_selection: bytes) -> Selections:
        """Convert the bytes of a `selection.json` that an earlier release wrote.

        `target` (`remote#branch`) names the repository that the old file belongs to, if the file itself names none.
        """
        from session_sync.machine.upgrade import upgraded_selections

        return upgraded_selections(
            self.folders, earlier_selection, self.id, self.target if self.settings.remote else ""
        )

    def registry(self) -> Registry | None:
        """Return the harness's workspace list, or None if there is none. An unreadable one gives None and a warning."""
        try:
            return read_registry(self.home)
        except UserError as error:
            self.warn(Diagnostic.of(error))
            return None

    def catalog(self) -> Catalog:
        """Return the catalog, which lists the local logs and caches what they say, such as their titles."""
        return Catalog(self.home, self.folders.catalog_file)

    def labels(self, state: State) -> Labels:
        """Return the short labels of the ids of all local and synced sessions."""
        return Labels([*self.home.ids(), *state.sessions])
