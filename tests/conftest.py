import os
import subprocess

import pytest
from hypothesis import HealthCheck, settings

from contrib.catalogue import compile_catalogue
from tests.support.fake_model import FakeModel
from tests.support.logs import FULL_ACCESS
from tests.support.machines import IS_WINDOWS, UNPACKED, Computer
from tests.support.repository import Repository, need
from tests.support.sealed import KEY
from tests.support.servers import HttpServer, SshServer
from tests.support.shares import Shared

# The other system's tests need its locks, servers and signals.
collect_ignore = ["sync", "share", "system", "checkouts", "page"] if IS_WINDOWS else ["windows"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Compile the catalogue, as an installation does, because the .po files may have changed since."""
    if not hasattr(config, "workerinput"):
        compile_catalogue()


@pytest.fixture(scope="session", autouse=True)
def unpack_the_harness_once(tmp_path_factory):
    """Its executable otherwise unpacks thousands of files into every scratch home."""
    os.environ[UNPACKED] = str(tmp_path_factory.mktemp("unpacked"))


@pytest.fixture
def cron():
    """A cron daemon with mounts of its own, so that it and the machine's crontabs never meet."""
    daemon = need("cron")
    if subprocess.run([need("unshare"), "--mount", "true"], capture_output=True).returncode:
        pytest.skip("a private cron needs the right to make a mount namespace")
    hide = "for each in /var/spool/cron/crontabs /etc/cron.d /run; do mount -t tmpfs none $each; done"
    script = f"{hide}; mount --bind /dev/null /etc/crontab; echo ready; exec {daemon} -f"
    with subprocess.Popen(["unshare", "--mount", "sh", "-ec", script], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        yield ["nsenter", f"--target={process.pid}", "--mount"]
        process.terminate()


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "sessions.git")


@pytest.fixture(params=[None, KEY], ids=["plain", "encrypted"])
def key(request, repository):
    """Runs a test on both formats. It has to come before the fixtures that join the repository."""
    repository.key = request.param
    return request.param


@pytest.fixture
def computer(tmp_path):
    return lambda name: Computer(tmp_path, name)


@pytest.fixture
def desktop(computer, repository):
    return computer("desktop").join(repository)


@pytest.fixture
def laptop(computer, repository):
    return computer("laptop").join(repository)


@pytest.fixture
def synced(desktop, laptop):
    """The desktop's copy of a session that both machines have."""
    session = desktop.share("first", "second")
    laptop.sync()
    desktop.sync()
    return session


@pytest.fixture
def relay(tmp_path):
    return Repository(tmp_path / "relay.git")


@pytest.fixture
def owner(computer):
    return computer("owner")


@pytest.fixture
def model():
    with FakeModel() as fake:
        yield fake


@pytest.fixture
def start(owner, relay, computer, model):
    """Makes a share of a full-access session that takes prompts, with an admitted viewer."""
    owner.environment |= {"DEEPSEEK_BASE_URL": model.url, "DEEPSEEK_API_KEY": "fake"}
    (owner.project / "notes.txt").write_text("needle in plain sight\n")

    def make(*options, session=None):
        session = session or owner.chat("first", permissions=FULL_ACCESS)
        shared = Shared(owner, session, relay, "--allow-fork", *options)
        return shared, shared.admit(computer("ada"))

    return make


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    server = SshServer(tmp_path_factory.mktemp("sshd"))
    yield server
    server.close()


@pytest.fixture
def https(tmp_path):
    server = HttpServer(tmp_path)
    yield server
    server.close()


@pytest.fixture(params=["sshd", "https"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def online(computer, repository, server):
    """Makes computers that reach the repository through the server."""

    def make(name):
        made = computer(name)
        made.environment |= server.environment()
        return made.join(server.url(repository), repository.key)

    return make


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("session_sync.git.branch._BACKOFF_SECONDS", (0, 0))


@pytest.fixture
def over_https(computer, https):
    made = computer("desktop")
    made.environment |= https.relay_environment()
    return made


@pytest.fixture(scope="session")
def whole_harness(tmp_path_factory):
    from tests.support.browser import unpacked_harness

    return unpacked_harness(tmp_path_factory.mktemp("harness"))


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"))
