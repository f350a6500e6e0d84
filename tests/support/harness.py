"""The real DeepSeek Harness, on a scratch home, talking to the fake model."""

import struct
import zlib

from deepseek_harness import DeepSeekHarness

NOTICE = "synced from another computer"


def harness(computer, model, model_name="deepseek-v4-flash", **options):
    environment = {"HOME": str(computer.root), "DSH_TELEMETRY_DISABLED": "1", **options.pop("env", {})}
    return DeepSeekHarness(
        base_url=model.url,
        model=model_name,
        api_key="fake",
        dsh_home=str(computer.home),
        cwd=str(computer.project),
        env=environment,
        initialize_timeout_seconds=120,
        shutdown_timeout_seconds=20,
        **options,
    )


def converse(computer, model, *prompts, id=None, **options):
    """Start a session, and return its id."""
    with harness(computer, model, **options) as dsh:
        session = dsh.start_session(id)
        for prompt in prompts:
            assert session.run(prompt).finish_reason == "completed"
        return session.id


def resume(computer, model, id, prompt, **options):
    """Continue a session, and return the model's request for this prompt."""
    with harness(computer, model, **options) as dsh:
        return ask(dsh, model, id, prompt)


def ask(dsh, model, id, prompt):
    assert dsh.resume_session(id).run(prompt).finish_reason == "completed"
    return next(each for each in model.requests if each.session_id == id and prompt in each.last_text())


def png(shade=0, side=32):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    pixels = zlib.compress((b"\0" + bytes([shade, 120, 200]) * side) * side)
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
