"""Transcripts. Whatever a session holds stays text."""

import json
import os
import re
import subprocess
import threading
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from markdown_it import MarkdownIt

from session_sync.harness.format.event_types import KNOWN_TYPES, WITHHELD_EVENT
from session_sync.transcript.notes import NOT_NEEDED
from session_sync.transcript.reader import SHOWN
from tests.support.fake_model import Reply, bash
from tests.support.harness import converse, png
from tests.support.logs import message, noise, text_block
from tests.support.machines import at_a_terminal
from tests.support.pseudo_locale import checked_for_english
from tests.support.repository import need


def hostile(url="http://127.0.0.1:9"):
    return (
        f"退款 <script>document.title='ran'</script><img src={url}/a onerror=alert(1)></p></pre></title>"
        f"![x]({url}/b) <link rel=stylesheet href={url}/c> \\<b>bold</b>\n"
        f"\x1b]0;owned\x07\x9b2J\u202e\r```html\n<iframe src={url}/d>\n````\n~~~\n<i>after</i> `<u>`"
    )


def hostile_session(computer, text):
    session = computer.chat()
    called = {"callId": "1", "name": text, "arguments": text}
    result = {
        "id": "r",
        "role": "tool",
        "source": {"kind": "tool", "callId": "1"},
        "content": [{"type": "text", "text": text}],
    }
    events = [("tool/call", called), ("tool/result", {"message": result}, {"surfaceOp": "append"})]
    blocks = [session.attach(png()), session.attach(b"<svg onload=alert(1)>"), session.attach(b"x", "<b>name.txt")]
    return session.turn(text, text, blocks=blocks, events=events).rename(text)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_a_real_conversation_reads_well(desktop, model):
    model.script(bash("seq 1 50"), Reply("Fifty lines.", reasoning="Let me count."))
    id = converse(desktop, model, "Count for me", env={"DSH_PERMISSION_MODE": "danger-full-access"})
    shown = desktop.run("show", "Count").out
    assert "User:\n  Count for me\n> bash" in shown and "  3\n  … 47 more lines\nAssistant:\n  Fifty lines." in shown
    assert "runtime context" not in shown and "Let me count" not in shown
    assert "  50\nReasoning:\n  Let me count." in desktop.run("show", id, "--full")
    assert [item["kind"] for item in desktop.json("show", id)["items"]] == [
        "turn",
        "user",
        "tool",
        "reasoning",
        "assistant",
    ]


def test_pending_sessions_and_conflict_copies_can_be_read(synced, desktop, laptop, computer, repository):
    synced.turn("on the desktop")
    laptop.session(synced).turn("on the laptop")
    desktop.sync()
    laptop.sync(code=3)
    newcomer = computer("newcomer")
    newcomer.run("init", repository)
    newcomer.sync()
    assert "on the desktop" in newcomer.run("show", "first")
    assert "on the laptop" in newcomer.run("show", "first", "--copy", "laptop")
    assert "laptop-" in newcomer.run("show", "first", "--copy", "nobody", code=1)
    assert "on the desktop" in laptop.run("show", "first", "--remote")


def test_terminal_escapes_stay_text(desktop):
    session = hostile_session(desktop, hostile())
    for options in ([], ["--full"], ["--markdown"], ["--json"]):
        shown = at_a_terminal(desktop, "show", session.id, *options)
        assert "退款" in shown and not any(each in shown for each in ("\x1b]", "\x07", "\x9b", "\u202e"))


def test_markdown_holds_no_live_html_image_or_link(desktop):
    markdown = desktop.run("show", hostile_session(desktop, hostile()).id, "--markdown").out
    page = Page(MarkdownIt("commonmark").render(markdown))
    assert set(page.tags) <= {"h1", "h2", "p", "strong", "em", "pre", "code", "blockquote"}
    assert page.text.count("<script>document.title='ran'</script>") == 6


@pytest.fixture
def listener():
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_the_page_runs_nothing_and_loads_nothing_in_chromium(desktop, listener, tmp_path):
    url, requests = listener
    file = tmp_path / "page.html"
    desktop.run("show", hostile_session(desktop, hostile(url)).id, "--html", file)
    options = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    options += " --disable-component-update --disable-sync --dump-dom" + (" --no-sandbox" if os.geteuid() == 0 else "")
    command = [need("chromium"), *options.split(), f"--user-data-dir={tmp_path}/browser", file.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    page = Page(dom)
    assert requests == [] and not {"script", "iframe", "link", "i", "u", "svg"} & set(page.tags)
    assert not re.search(r'<a href="[^#]', dom)
    assert page.tags.count("img") == 1 and page.tags.count("details") == 1 and "<title>退款 &lt;script" in dom


def test_every_event_type_is_shown_or_named_as_not_needed():
    assert KNOWN_TYPES | {WITHHELD_EVENT} == SHOWN | NOT_NEEDED and not SHOWN & NOT_NEEDED


def test_commands_errors_compaction_and_what_started_a_turn(desktop):
    def ended(turn, **reason):
        return "turn/end", {"turn": turn, "reason": reason}

    scheduled = message("user", [text_block("check the build")], {"kind": "schedule"})
    session = desktop.chat("first").append(
        ("command/run", {"commandId": "c", "name": "goal", "args": " tidy"}),
        ("compaction/summary", {"summary": [text_block("all so far")]}),
        ("turn/start", {"turn": 2}),
        ("user/message", scheduled, {"surfaceOp": "append"}),
        ended(2, kind="error", error={"message": "no balance"}),
    )
    taken = {"target": "next-turn", "start": 0, "removedCount": 1, "inserted": []}
    session.append(
        session.queued("forbidden"),
        ("turn/start", {"turn": 3}),
        ("agent/inbox/spliced", taken),
        ended(3, kind="blocked"),
    )
    shown = desktop.run("show", session.id).out
    wanted = ("Command:\n  /goal tidy", "all so far", "Schedule:\n  check", "failed: no balance", "User:\n  forbidden")
    assert [each for each in wanted if each not in shown] == []


def test_turns_their_machines_and_subagents(synced, desktop, laptop):
    laptop.session(synced).delegate("count the files")
    laptop.sync()
    desktop.sync()
    for options in ([], ["--remote"]):
        items = desktop.json("show", synced.id, *options)["items"]
        assert [each["label"] for each in items if each["kind"] == "turn"] == ["desktop", "desktop", "laptop"]
        assert "count the files" in [inner["text"] for each in items for inner in each["items"]]
    for options, turns in (
        (["--turn", "1"], {1}),
        (["--turn", "2"], {2}),
        (["--last", "1"], {3}),
        (["--last", "9"], {1, 2, 3}),
    ):
        assert {each["turn"] for each in desktop.json("show", synced.id, *options)["items"]} == turns
    assert "3 turns" in desktop.run("show", synced.id, "--turn", "4", code=1)


def test_the_page_renders_markdown_code_and_edits(desktop, tmp_path):
    edit = json.dumps({"file_path": "a.py", "old_string": "same\nold", "new_string": "same\nnew"})
    answer = f"# Head\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n```python\ndef f(): pass\n```\n[a](http://x) {'>' * 3}"
    session = desktop.chat("first").turn(
        "go", answer, events=[("tool/call", {"callId": "1", "name": "edit", "arguments": edit})]
    )
    desktop.run("show", session.turn("deep", "> " * 60 + "bottom").id, "--html", tmp_path / "page.html")
    html = checked_for_english((tmp_path / "page.html").read_text())
    wanted = (
        "<h4>Head",
        '<td class="narrow">2',
        '"k">def',
        '"removed">-old',
        '"added">+new',
        '>a</a> <span class="address">(http://x)',
        'id="turn-2"',
        "bottom",
    )
    assert [each for each in wanted if each not in html] == [] and html.count('href="#turn-2"') == 2


def test_markdown_keeps_fences_and_speakers_apart(desktop):
    answer = '```python title="x"\na && b\n```\n## Turn 9\n\n**User**'
    markdown = desktop.run("show", desktop.chat().turn("go", answer).id, "--markdown").out
    assert "> ```python\n> a && b\n> ```" in markdown and re.findall(r"(?m)^## .*", markdown) == ["## Turn 1"]


def test_markdown_keeps_inline_code_and_nothing_breaks_out_of_it(desktop):
    tricks = ["``<b>`", "\\`<b>`", "`a``<b>`", "`a\n\n<b>`", "| a | b |\n|-|-|\n| `x | <b>` |", "| `x | y` `<b>` |"]
    session = desktop.chat().turn("go", "\n\n".join(["Use `List<T>`，或`f(x)`。", *tricks]))
    html = MarkdownIt("commonmark").enable("table").render(desktop.run("show", session.id, "--markdown").out)
    assert "Use <code>List&lt;T&gt;</code>，或<code>f(x)</code>。" in html and "<b>" not in html


def test_markdown_has_no_fence_or_address_that_github_would_misread(desktop):
    session = desktop.chat().turn("see http://a.test", f"```\n\t{'`' * 255}\n<b>\n```")
    markdown = desktop.run("show", session.id, "--markdown").out
    assert markdown.count("http\\://a.test") == 2 and max(map(len, re.findall("`+", markdown))) < 255


def test_a_deleted_prompt_is_no_title_and_a_log_is_no_page(desktop):
    session = desktop.chat("my salary", "next").delete_message("my salary")
    assert "salary" not in desktop.run("show", session.id) and "salary" not in desktop.run("search", "next")
    desktop.run("show", session.id, "--html", session.path, code=2)
    assert len(session.prompts) == 2


def test_a_key_is_left_out_whole_and_nothing_after_it(desktop):
    lines = [noise(64, seed) for seed in range(4)]
    begin, end = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))
    quoted = "".join(f'    "{line}\\n"\n' for line in [begin, *lines, end])
    edit = json.dumps({"file_path": "a.py", "old_string": "old", "new_string": quoted})
    session = desktop.chat(f"{begin}\n{lines[0]}\n(cut)\nPlease go on")
    session.turn(quoted, events=[("tool/call", {"callId": "1", "name": "edit", "arguments": edit})])
    shown = desktop.run("show", session.id, "--full").out
    assert not any(line[:20] in shown for line in lines) and "Please go on" in shown and "  -old" in shown
