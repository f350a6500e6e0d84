"""The manual's commands work as they are printed, and its links and source paths lead somewhere."""

import re
import sys
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from tests.support.machines import CHECKOUT
from tests.support.manual import KEY, as_a_new_user, console_steps, shell_commands, type_at_terminal
from tests.support.servers import TOKEN

README = CHECKOUT / "README.md"
DOCS = CHECKOUT / "docs"
GUIDES = DOCS / "guides"
CHINESE = DOCS / "zh"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]
SOURCE = CHECKOUT / "session_sync"

ADDRESSES = {"sshd": "git@git.example.com:me/sessions.git", "https": "https://git.example.com/me/sessions.git"}
REFUND = "session-3f9a1c2e-5b7d-4c1a-9e02-6d8f0a4b7c31"
WEBHOOK = "session-b71d04aa-5b7d-4c1a-9e02-6d8f0a4b7c31"
IN_THE_HARNESS = re.compile("# (?:In the harness, send the prompt: |在 Harness 里发送消息：)(.+)")

# These commands of the README cannot run here.
NOT_RUN = {
    # The first four download the program and all its dependencies. test_packaging.py installs from a git URL with pip.
    "pipx install git+https://git.example.com/session-sync.git",
    "uv tool install git+https://git.example.com/session-sync.git",
    "pipx upgrade session-sync",
    "uv tool upgrade session-sync",
    # The demo is slow, and test_packaging.py runs it.
    "python3 contrib/demo.py",
    # This command runs the present test.
    "python3 contrib/run_tests.py",
}

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the scheduler's stand-in imitates systemd")


class Reader:
    """A reader of the manual, who has a desktop with two sessions and a laptop with one."""

    def __init__(self, computer, server, address, repository):
        self.desktop = as_a_new_user(computer("desktop"), "code/billing")
        self.laptop = as_a_new_user(computer("laptop"), "src/billing")
        for machine in (self.desktop, self.laptop):
            machine.environment |= server.environment()
            machine.environment.pop("SESSION_SYNC_TOKEN", None)
        self.desktop.chat("Write tests for the webhook", id=WEBHOOK)
        self.desktop.chat(id=REFUND).turn("Fix the refund retry", "Now it retries only on timeouts.")
        self.laptop.chat("Plan the week", cwd=self.laptop.root / "notes")
        self._example_address, self._real_address = address, server.url(repository)
        self._key = None

    def run(self, machine, command, shown_output=()):
        """Type the command, and return its output with the example address and the shortened key of the manual.

        A yes-or-no question gets the answer that `shown_output` has for it, or else yes.
        """

        def answer(question):
            if question.startswith("Token"):
                return TOKEN
            if question.startswith(("The repository's key", "仓库密钥")):
                return self._key
            return next((line.removeprefix(question) for line in shown_output if line.startswith(question)), "y")

        command = command.replace(self._example_address, self._real_address)
        assert "example.com" not in command
        code, output = type_at_terminal(machine, command, answer)
        assert code == 0, f"{command}\n{output}"
        if key := KEY.search(output):
            self._key = key[0]
        return KEY.sub("ssk1-...", output.replace(self._real_address, self._example_address))


@on_linux
@pytest.mark.parametrize("protocol", ADDRESSES)
def test_the_commands_of_the_readme_work(request, protocol, computer, repository):
    reader = Reader(computer, request.getfixturevalue(protocol), ADDRESSES[protocol], repository)
    desktop, laptop = reader.desktop, reader.laptop
    commands = shell_commands(README)
    assert set(commands) >= NOT_RUN
    connecting = [command for command in commands if ADDRESSES[protocol] in command]
    add, scan, sync, search, show, export, read = [
        command
        for command in commands
        if command not in NOT_RUN and not any(address in command for address in ADDRESSES.values())
    ]

    for machine in (desktop, laptop):
        outputs = [reader.run(machine, command) for command in connecting]
        assert "Installed the companion" in outputs[-1] and "It is encrypted" in outputs[-1]
        assert (machine.root / ".config/systemd/user/session-sync.timer").exists()
    reader.run(desktop, add)
    reader.run(laptop, scan)
    reader.run(laptop, sync)
    assert laptop.session(REFUND).prompts == ["Fix the refund retry"]
    assert laptop.session(WEBHOOK) is None

    assert "Fix the refund retry" in reader.run(desktop, search)
    reader.run(desktop, show)
    assert "only on timeouts" in (desktop.project / "refund.html").read_text("utf-8")
    file_key = re.search(r"--key\s+(\S+)", reader.run(desktop, export))[1]
    recipient = as_a_new_user(computer("recipient"), "downloads")
    (desktop.project / "refund.share").rename(recipient.project / "refund.share")
    assert "only on timeouts" in reader.run(recipient, read.replace("KEY", file_key))


@on_linux
@pytest.mark.parametrize(("folder", "locale"), [(GUIDES, "C.UTF-8"), (CHINESE, "zh_CN.UTF-8")], ids=["en", "zh"])
def test_the_getting_started_guide_shows_the_real_output(computer, sshd, repository, folder, locale):
    reader = Reader(computer, sshd, ADDRESSES["sshd"], repository)
    for step in console_steps(folder / "getting-started.md"):
        machine = getattr(reader, step.computer)
        machine.environment["LANG"] = locale
        if prompt := IN_THE_HARNESS.fullmatch(step.command):
            machine.session(REFUND).turn(prompt[1])
            continue
        output = reader.run(machine, step.command, step.output)
        assert comparable(output) == comparable("\n".join(step.output)), step.command
    assert reader.desktop.session(REFUND).prompts == ["Fix the refund retry", "Add a backoff"]


def comparable(output):
    """Return the words of the output, without the line breaks and ages that differ from run to run."""
    return re.sub(r"\b(just now|now|\d+ ?(m|minutes?) ago|刚刚|\d+ 分钟前)\b", "now", " ".join(output.split()))


@pytest.mark.parametrize("english", [README, *sorted(GUIDES.glob("*.md"))], ids=lambda page: page.stem)
def test_the_chinese_page_has_the_same_commands(english):
    chinese = CHINESE / english.name
    assert shell_commands(chinese) == shell_commands(english)
    assert console_commands(chinese) == console_commands(english)


def console_commands(page):
    return [(step.computer, step.command) for step in console_steps(page) if not step.command.startswith("#")]


def links_in(page):
    blocks = MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))
    spans = [span for block in blocks for span in block.children or ()]
    return [unquote(span.attrs[name]) for span in spans for name in ("href", "src") if name in span.attrs]


def anchors_in(page):
    """Return the anchors that GitHub gives to the page's headings."""
    blocks = MarkdownIt("commonmark").parse(page.read_text("utf-8"))
    headings = [blocks[index + 1] for index, block in enumerate(blocks) if block.type == "heading_open"]
    titles = ["".join(span.content for span in heading.children) for heading in headings]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for link in links_in(page):
            if "://" in link:
                continue
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append(f"{page.relative_to(CHECKOUT)}: {link}")
    assert broken == []


def test_the_index_lists_every_english_page():
    index = DOCS / "README.md"
    listed = {DOCS / link.partition("#")[0] for link in links_in(index)}
    assert {page for page in PAGES if page.parent.name != "zh"} - listed == {README, index}


def test_the_chinese_readme_lists_every_chinese_page():
    index = CHINESE / "README.md"
    assert set(CHINESE.glob("*.md")) - {CHINESE / link for link in links_in(index)} == {index}


def test_the_paths_on_the_architecture_page_exist():
    """In a table, a path may be relative to the folder that the row's first cell names."""
    paths, missing = [], []
    for line in (DOCS / "architecture.md").read_text("utf-8").splitlines():
        folders = [CHECKOUT, SOURCE]
        if first_cell := re.match(r"\| `([\w/]+/)`", line):
            folders += [SOURCE / first_cell[1], CHECKOUT / first_cell[1]]
        for path in re.findall(r"`([\w./-]+(?:/|\.py|\.m?js)|\.ci/[\w-]+)`", line):
            paths.append(path)
            if not any((folder / path).exists() for folder in folders):
                missing.append(path)
    assert len(paths) > 100
    assert set(missing) == {"displaced/"}  # This folder is made on the user's machine.


def test_the_classes_on_the_architecture_page_exist():
    named = set(re.findall(r"`((?:[A-Z][a-z]+)+)`", (DOCS / "architecture.md").read_text("utf-8")))
    source = "".join(path.read_text("utf-8") for path in SOURCE.rglob("*.py"))
    assert len(named) > 30
    assert named - set(re.findall(r"^class (\w+)", source, re.MULTILINE)) == set()
