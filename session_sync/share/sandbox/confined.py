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
_UNCONFIGURED_PLUGINS = (
    "llm llm-retry llm-deepseek-api-key deepseek-llm-api-extensions session session-projection "
    "session-checkpoint-policy fs-local fs-observation-policy subprocess-local working-directory system-prompt "
    "tools agent token-meter compaction-basic compaction-image-offload"
)


def confined_harness(
    scratch: Path, owner_home: Home, share: Share, decider_arguments: list[str], model: str | None, *, compressed: bool
) -> "DeepSeekHarness":
    """Write the profile for a viewer's turn, and return a harness that uses it and has not been started.

    The harness's home and sessions are under `scratch`. Only the attachments and the model key are the owner's.
    `decider_arguments` identify the prompt to the decider, the program that the guard asks for permission. `compressed`
    says whether the session's log is compressed.
    """
    from deepseek_harness import DeepSeekHarness

    home = scratch / "home"
    patch = scratch / "patch.json"
    profile = {"name": "share", "private": True, "dsh": {"profile": {"bundles": []}}}
    write_file(home / "profiles" / "share" / "package.json", json.dumps(profile).encode())
    if (owner_home.path / ".env").exists():
        (home / ".env").symlink_to(owner_home.path / ".env")
    store_config = {"root": str(scratch / "sessions")}
    if not compressed:
        store_config["compression"] = "none"
    plugins = _plugin_entries(owner_home, share, decider_arguments, store_config)
    write_file(patch, json.dumps([{"insert": plugins}]).encode())
    # The harness reads the .env file of the folder that it starts in, and could take a model key from that file. It is
    # therefore started in an empty folder.
    (scratch / "empty").mkdir()
    model_option: dict[str, Any] = {"model": model} if model else {}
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
        **model_option,
    )


def _plugin_entries(
    owner_home: Home, share: Share, decider_arguments: list[str], store_config: dict[str, str]
) -> list[dict[str, Any]]:
    """List the plugins that the confined harness loads, with their configuration. The guard is one of them."""
    may_write = share.mode == "write"
    configured: dict[str, dict[str, Any]] = {
        "sdk-app": {"profile": "share"},
        "session-persistence-jsonl": store_config,
        "attachment-local": {"dshHome": str(owner_home.stores.attachments.parents[1])},
        "credentials-local": {"path": str(owner_home.path / ".credentials.yaml"), "watch": False},
        "agent-loop": {"agents": []},
        "tool-fs": {"write": may_write, "edit": may_write},
        "tool-fs-search": {"sampleOverCapGlobResults": False},
        "tool-todo": {"allowParallelInProgress": True},
    }
    # The term `web` lets viewers' turns search the web and fetch pages.
    if share.web:
        configured |= {
            "web": {"searchProvider": "deepseek-official", "fetchProvider": "http"},
            "web-search-deepseek": {"apiKeyEnv": "DEEPSEEK_API_KEY"},
            "web-fetch-http": {},
            "tool-web": {"fetch": True},
        }
    # The guard runs this command, the decider, to ask for permission before each model request and tool call.
    guard = {"argv": [*DECIDER, *decider_arguments], "timeoutMs": DECIDER_TIMEOUT_MS}
    # The harness only warns if a plugin fails to load, so the turn could run without the guard. The server that takes
    # the prompt therefore depends on the guard, and does not start without it.
    server_dependencies = ["sdkAppStartup", "loader", "sessionSyncGuard"]
    return [
        {"id": "timer", "name": "@deepseek-ai/cordis-plugin-timer"},
        {"id": "guard", "name": str(GUARD), "config": guard},
        {"id": "sdk-jsonrpc-server", "name": "@deepseek-ai/dsh-sdk-jsonrpc-server", "inject": server_dependencies},
        *({"id": name, "name": f"@deepseek-ai/dsh-{name}"} for name in _UNCONFIGURED_PLUGINS.split()),
        *({"id": name, "name": f"@deepseek-ai/dsh-{name}", "config": config} for name, config in configured.items()),
    ]
