"""A real Gitea, behind nginx and a SOCKS proxy. It takes a while to start, so its tests run together."""

import pytest

from tests.support.forge import Forge
from tests.support.logs import noise
from tests.support.repository import Repository
from tests.support.shares import Shared

pytestmark = pytest.mark.xdist_group("forge")


@pytest.fixture(scope="module")
def forge():
    with Forge() as running:
        yield running


@pytest.fixture
def user(computer, forge):
    def make(name):
        made = computer(name)
        made.environment |= forge.environment()
        return made

    return make


@pytest.mark.slow
def test_sync_cleanup_and_purge_within_the_front_servers_limit(key, forge, user):
    url, stored = forge.repository(name := "sealed" if key else "plain"), Repository(forge.folder(name))
    desktop, laptop = user("desktop").join(url, key), user("laptop").join(url, key)
    small = [desktop.chat().turn(f"small {seed}", noise(400_000, seed)) for seed in range(5)]
    large = desktop.chat().turn("large", noise(2_000_000))
    assert "413" in desktop.run("add", "--all", code=3)
    laptop.sync()
    assert {each.id for each in laptop.sessions()} == {each.id for each in small}
    desktop.run("remove", large.id)
    laptop.session(small[0]).turn("more")
    laptop.sync()
    desktop.run("cleanup", "--keep", 2)
    assert stored.commits == 2
    desktop.run("remove", small[1].id, "--purge", "--yes")
    laptop.sync()
    assert stored.commits == 1 and small[0].prompts[-1] == "more" and len(laptop.states()) == 4
    assert b"connected to 127.0.0.1" in (forge.root / "log").read_bytes()


def test_a_whole_share(forge, user, model):
    owner, viewer = user("owner"), user("viewer")
    owner.environment |= {"DEEPSEEK_BASE_URL": model.url, "DEEPSEEK_API_KEY": "fake", "NO_PROXY": model.url[7:]}
    shared = Shared(owner, owner.chat("first"), forge.repository("relay"), "--allow-fork")
    shared.admit(viewer)
    model.script("An answer")
    shared.by(viewer, "ask", "A question")
    shared.serve()
    assert "An answer" in shared.by(viewer, "read")
    shared.by(viewer, "import", "--workspace", viewer.project)
    shared.do("stop")
    assert shared.state(viewer) == "share-stopped" and viewer.sessions()


def test_each_refusal_is_named(forge, user):
    url, someone = forge.repository("guarded", auto_init=True), user("someone")
    page = someone.json("init", f"{url.removesuffix('.git')}/src/branch/main", code=1)["error"]
    assert page["remedy"].endswith(url.removesuffix(".git"))
    someone.environment |= forge.deploy_key("guarded", read_only=True)
    assert "rejected the push" in someone.run("init", forge.url("guarded", "ssh"))
    assert someone.json("init", forge.url("absent", "ssh"), code=1)["error"]["code"] == "remote-missing"
    someone.environment |= forge.deploy_key("guarded", read_only=False)
    someone.join(forge.url("guarded", "ssh")).share("over ssh")
    forge.protect("guarded")
    output = someone.run("init", url)
    assert "cannot push" in output and "protected branch" in output
