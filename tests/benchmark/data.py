"""Sessions to measure on."""

import functools
import random
import sysconfig
from pathlib import Path

from tests.support.logs import message, text_block

TURN_BYTES = 20_000
_ENVELOPE_BYTES = 2_300
_TOOL_SOURCE = {"kind": "tool", "callId": "call_1"}


@functools.cache
def _source_text():
    """Python's standard library, without its tests, which hold real private keys."""
    root = Path(sysconfig.get_path("stdlib"))
    paths = [path for path in sorted(root.rglob("*.py")) if not {"test", "site-packages"} & set(path.parts)]
    return "".join(path.read_text(errors="replace") for path in paths)


@functools.cache
def _chinese_words():
    chance = random.Random(0)
    characters = [chr(code) for code in range(0x4E00, 0x4E00 + 3000)]
    return ["".join(chance.choices(characters, k=chance.randint(1, 3))) for _ in range(5000)]


def _tool(text):
    result = message("tool", [text_block(text)], _TOOL_SOURCE) | {"toolCallId": "call_1"}
    return [
        ("tool/call", {"turn": 1, "step": 1, "callId": "call_1", "name": "read", "arguments": '{"file_path":"a.py"}'}),
        ("tool/result", {"turn": 1, "step": 1, "message": result}, {"surfaceOp": "append"}),
    ]


def source_text(start, length):
    text = _source_text()
    return text[start % (len(text) - length) :][:length]


def source_turn(session, chance):
    """A prompt, a file that was read, and an answer: 20 KB of rows, nearly all real source text."""
    text, length = _source_text(), int((TURN_BYTES - _ENVELOPE_BYTES) / 1.05)
    start = chance.randrange(len(text) - length)
    piece = text[start : start + length]
    session.turn("Explain this part", piece[:2000], events=_tool(piece[2000:]))


def mixed_turn(session, chance):
    """20 KB of tiny events and Chinese text; one turn in ten also has an image of 50 KB."""
    words = _chinese_words()

    def sentence(count):
        return "".join(words[int(chance.paretovariate(0.4)) % len(words)] for _ in range(count)) + "。"

    images = [session.attach(b"\x89PNG" + chance.randbytes(50_000))] if chance.random() < 0.1 else []
    session.begin_turn(sentence(10), *images)
    for step in range(19):
        marks = {"turn": 1, "step": step}
        session.append(("step/start", marks), *_tool(sentence(45)))
        session.append(("todo/write", {"todos": [sentence(3)]}), ("step/end", marks))
    session.end_turn(sentence(200))


def fill(computer, sessions, size, turn=source_turn):
    chance, made = random.Random(1), []
    for _ in range(sessions):
        made.append(computer.chat())
        for _ in range(max(size // TURN_BYTES, 1)):
            turn(made[-1], chance)
    return made
