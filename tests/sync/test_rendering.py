"""The saved page shows exactly what was said."""

import html
import re
import time
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from session_sync.transcript.answers import markdown_html
from tests.support.secrets import KEY
from tests.sync.test_search import tool_events


def page_of(computer, session):
    computer.run("show", session.id, "--html", file := computer.root / "page.html")
    return file.read_text().partition("<main>")[2]


def text_of(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (
            "**注意：**先备份。问题在**“重试”**阶段。",
            "<strong>注意：</strong>先备份。问题在<strong>“重试”</strong>阶段。",
        ),
        ("用**`retry()`**重试", "用<strong><code>retry()</code></strong>重试"),
        ("$a*b*c$", "<mi>b</mi>"),
        ("$ x_1 $ and", "<msub>"),
        (r"\(x^2\)", "<msup>"),
        ("So:\n$$\na\n- b\n\n= c\n$$", '<math display="block"><mi>a</mi>'),
        ("- one\n  \\[\n  x\n  + y\n  \\]", '<math display="block"><mi>x</mi>'),
        ("$$a \\\\ b \\tag{1}$$", "<mtable"),
        ("|a|\n|-|\n|$\\|x\\|$|", "‖"),
        ("- |a|b|\n  |-|-|\n  |1|2|", "<table>"),
        (r"cite \[1\]", "cite [1]"),
        ("第 1 $x$ 步", "<mi>x</mi>"),
        ("[<https://a.test>](https://b.test)", "(https://b.test)"),
        ("```math\nx^2\n```", "<msup>"),
        ("- [x] done\n- [ ] open", 'checked="checked"'),
        ("Yes[^a].\n\n[^a]: Because.", '<sup>[a]</sup>.</p>\n<div class="footnote"><b>[a]</b><p>Because.'),
        ("[docs](https://a.test/x)", 'rel="noreferrer">docs</a> <span class="address">(https://a.test/x)</span>'),
        ("见https://a.test/x_y_。然后", 'href="https://a.test/x_y_" rel="noreferrer">https://a.test/x_y_</a>。'),
        ("**https://a.test/A_(b)**.", 'href="https://a.test/A_(b)"'),
        ("(see https://a.test/x).", 'href="https://a.test/x"'),
    ],
)
def test_an_answer_is_rendered(desktop, answer, expected):
    assert expected in page_of(desktop, desktop.chat().turn("go", answer))


@pytest.mark.parametrize(
    "answer",
    [
        "https://example.com/pkg/__init__.py",
        r"C:\Users\ann\.dsh\_private and ann\.dsh",
        "It costs $5 and $10, or $HOME/$USER.",
        r"$\unknown{a*b*c}$",
        "$50% * a * b$",
        r"$\text{<script>a&b</script>}$",
        "[note]: https://a.test/unused",
        "|a|b|\n|-|-|\n|1|2|third|",
        "<b>2 * 3 * 4</b>",
        *("PATH=$PATH:$(pwd)/bin", "$HOME/${USER}", "价格 5$，运费 3$。", "5 $ or 10 $ each", "$100 (US$) total"),
        "PID is $$ and parent's $$ too",
        *(r"C:\logs\*.log", r"..\..\src", r".\.venv\Scripts", r"\\server\share", r"C:\Program Files (x86)\_foo"),
        *("删除*.log和*.tmp文件", "张**、李**", "arr[i](x)"),
        "$" + "{" * 50_000 + "}" * 50_000 + "$",
    ],
    ids=lambda answer: answer[:20],
)
def test_what_is_not_rendered_appears_as_it_was_typed(desktop, answer):
    assert answer in text_of(page_of(desktop, desktop.chat().turn("go", answer)))


def test_a_prompt_is_never_read_as_markdown(desktop):
    prompt = "# not a heading\n**a** $b$ __init__.py ann\\.dsh\n```py\nx = 1\n```"
    session = desktop.chat().turn(prompt).turn("See __init__.py", "$a*b*c$ https://a.test/__init__.py")
    assert prompt.replace("\n", "") in text_of(page_of(desktop, session)).replace("\n", "")
    rendered = text_of(markdown_html(desktop.run("show", session.id, "--markdown").out))
    assert prompt in rendered and "See __init__.py" in rendered and "a.test/__init__.py" in rendered


def test_a_tool_call_shows_all_arguments_its_failure_and_the_last_state_of_a_progress_bar(desktop):
    output = "10%\r50%\r100%\r\ndisk full\rok\n[exit code: 2]"
    session = desktop.chat().turn("go", events=tool_events('{"command":"make","workdir":"deep/down"}', output))
    page = page_of(desktop, session)
    assert "workdir: deep/down" in page and "<pre>100%\ndisk full\nok\n" in page
    assert "<mark>" in page.partition('class="tool"')[2].partition("</summary>")[0]


@pytest.mark.parametrize("before", ["wait 10\b\b", "abc\b", "50%\r"])
def test_a_credential_after_a_control_character_is_hidden(desktop, before):
    session = desktop.chat().turn("go", events=tool_events("{}", before + KEY))
    shown = [desktop.run("show", session.id, "--full").text, desktop.run("search", "ghp_", "--tools").text]
    assert all("GitHub token" in each and KEY[4:] not in each for each in shown)


class Elements(HTMLParser):
    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "img", "iframe", "object", "embed", "link", "style", "svg", "form", "meta")
        for name, value in attributes:
            assert not name.startswith("on") and name != "src" and "url(" not in (value if name == "style" else "")
            assert name != "href" or re.match("(?i)https?://|mailto:|#formula-", value)


PIECES = [
    *(
        "$",
        "$$",
        "\\(",
        "\\)",
        "\\[",
        "\\]",
        "[",
        "](",
        "![",
        ")",
        "[^",
        "]: ",
        "]",
        "<",
        ">",
        '"',
        "\n",
        "\n\n",
        " ",
        "|",
    ),
    *("https://a.test/", "javascript:x", "<script>", '" onload="x', "\\text{", "\\href{", "\\color{", "\\label{", "}"),
    *("\\eqref{", "**", "中", "`", "- [x] ", "x", "&quot;"),
]


@settings(max_examples=1500, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_no_answer_makes_the_page_run_or_load_anything(pieces):
    Elements().feed(markdown_html("".join(pieces)))


@pytest.mark.slow
@pytest.mark.parametrize("piece", ["\\(", "\\[\n", "$ a", "$$ a\n", "http://", "a\\.", "**中", "[^", "x://"])
def test_time_grows_only_with_the_length(piece):
    def seconds(length):
        started = time.process_time()
        markdown_html(piece * (length // len(piece)))
        return time.process_time() - started

    assert seconds(160_000) < 40 * max(seconds(20_000), 0.02)
