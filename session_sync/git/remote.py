"""This module opens a branch of any kind of remote, and imports only the code that this kind needs."""

from pathlib import Path

from session_sync.git.address import Address
from session_sync.git.branch import Branch, RemoteOptions
from session_sync.system.cache import fingerprint


def open_branch(address: Address, name: str, cache_folder: Path, options: RemoteOptions) -> Branch:
    """Return the branch `name` of the remote at `address`, after applying git's `insteadOf` rules to the address.

    Those rules are git settings that rewrite URLs. They can turn a server's address into a folder, so the scheme is
    checked a second time.
    """
    folder = branch_cache(address, name, cache_folder)
    if address.scheme != "path":
        from session_sync.git.configuration import GitSettings

        settings = GitSettings()
        address = settings.rewritten(address)
    if address.scheme == "path":
        from session_sync.git.folder.branch import FolderBranch

        return FolderBranch(address, name, folder, options)
    from session_sync.git.network.branch import NetworkBranch

    return NetworkBranch(address, name, folder, options, settings)


def branch_cache(address: Address, name: str, cache_folder: Path) -> Path:
    """Return the folder in which this machine caches the data of one branch of one remote."""
    return cache_folder / "git" / fingerprint(address.text, name)
