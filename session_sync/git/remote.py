"""Opens a branch by the kind of its address, loading only the transport that it needs."""

from pathlib import Path

from session_sync.git.address import Address
from session_sync.git.branch import Branch, RemoteOptions
from session_sync.system.cache import fingerprint


def open_branch(address: Address, name: str, cache_folder: Path, access: RemoteOptions) -> Branch:
    folder = branch_cache(address, name, cache_folder)
    if address.scheme != "path":
        from session_sync.git.configuration import GitSettings

        address = (settings := GitSettings()).rewritten(address)
    if address.scheme == "path":
        from session_sync.git.folder.branch import FolderBranch

        return FolderBranch(address, name, folder, access)
    from session_sync.git.network.branch import NetworkBranch

    return NetworkBranch(address, name, folder, access, settings)


def branch_cache(address: Address, name: str, cache_folder: Path) -> Path:
    return cache_folder / "git" / fingerprint(address.text, name)
