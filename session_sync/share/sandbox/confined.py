"""Starts the real harness from an empty profile, with only the plugins that a viewer's turn needs."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from session_sync.harness.home.home import Home
from session_sync.share.authority import Share
from session_sync.system.files import write_file

if TYPE_CHECKING:
    from deepseek_harness import DeepSeekHarness

GUARD = Path(__file__).with_name("guard.mjs")
# -E and -P keep the workspace, which a viewer may write to, off the decider's import path.
DECIDER = [sys.executable, "-E", "-P", "-m", "session_sync.share.sandbox.decider"]
DECIDER_TIMEOUT_MS = 10_000
START_SECONDS = 60
_PLAIN_ROWS = (
    "llm llm-retry llm-deepseek-api-key deepseek-llm-api-extensions session session-projection "
    "session-checkpoint-policy fs-local fs-observation-policy subprocess-local working-directory system-prompt "
    "tools agent token-meter compaction-basic compaction-image-offload"
)


def confined_harness(
    scratch: Path, owners: Home, share: Share, decider_arguments: list[str], model: str | None, *, compressed: bool
) -> "DeepSeekHarness":
    """Its home and its sessions are under `scratch`. Only attachments and the key are the owner's."""
    from deepseek_harness import DeepSeekHarness

    home, patch = scratch / "home", scratch / "patch.json"
    profile = {"name": "share", "private": True, "dsh": {"profile": {"bundles": []}}}
    write_file(home / "profiles" / "share" / "package.json", json.dumps(profile).encode())
    if (owners.path / ".env").exists():
        (home / ".env").symlink_to(owners.path / ".env")
    store = {"root": str(scratch / "sessions"), **({} if compressed else {"compression": "none"})}
    write_file(patch, json.dumps([{"insert": _rows(owners, share, decider_arguments, store)}]).encode())
    # Started anywhere else, the harness would take a key from the .env file of that folder.
    (scratch / "empty").mkdir()
    return DeepSeekHarness(
        profile="share",
        patches=(str(patch),),
        dsh_home=str(home),
        cwd=share.workspace,
        runtime_cwd=str(scratch / "empty"),
        env={"DSH_TELEMETRY_DISABLED": "1"},
        initialize_timeout_seconds=START_SECONDS,
        request_timeout_seconds=START_SECONDS,
        shutdown_timeout_seconds=3,
        **({"model": model} if model else {}),
    )


def _rows(owners: Home, share: Share, decider_arguments: list[str], store: dict[str, str]) -> list[dict[str, Any]]:
    writes = share.mode == "write"
    configured: dict[str, dict[str, Any]] = {
        "sdk-app": {"profile": "share"},
        "session-persistence-jsonl": store,
        "attachment-local": {"dshHome": str(owners.stores.attachments.parents[1])},
        "credentials-local": {"path": str(owners.path / ".credentials.yaml"), "watch": False},
        "agent-loop": {"agents": []},
        "tool-fs": {"write": writes, "edit": writes},
        "tool-fs-search": {"sampleOverCapGlobResults": False},
        "tool-todo": {"allowParallelInProgress": True},
    }
    if share.web:
        configured |= {
            "web": {"searchProvider": "deepseek-official", "fetchProvider": "http"},
            "web-search-deepseek": {"apiKeyEnv": "DEEPSEEK_API_KEY"},
            "web-fetch-http": {},
            "tool-web": {"fetch": True},
        }
    guard = {"argv": [*DECIDER, *decider_arguments], "timeoutMs": DECIDER_TIMEOUT_MS}
    # Without this dependency, a guard that fails to load is only a warning, and the turn runs free.
    needs = ["sdkAppStartup", "loader", "sessionSyncGuard"]
    return [
        {"id": "timer", "name": "@deepseek-ai/cordis-plugin-timer"},
        {"id": "guard", "name": str(GUARD), "config": guard},
        {"id": "sdk-jsonrpc-server", "name": "@deepseek-ai/dsh-sdk-jsonrpc-server", "inject": needs},
        *({"id": name, "name": f"@deepseek-ai/dsh-{name}"} for name in _PLAIN_ROWS.split()),
        *({"id": name, "name": f"@deepseek-ai/dsh-{name}", "config": config} for name, config in configured.items()),
    ]
