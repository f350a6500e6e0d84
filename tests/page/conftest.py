from contextlib import ExitStack

import pytest

from tests.support.browser import Tab
from tests.support.fake_model import FakeModel
from tests.support.harness import converse
from tests.support.web import WebHost, obey


@pytest.fixture
def model():
    with FakeModel(obey) as fake:
        yield fake


@pytest.fixture
def session(desktop, laptop, model):
    """A real session that both machines have."""
    made = desktop.session(converse(desktop, model, "Fix the refund retry"))
    desktop.run("add", made.id)
    laptop.register().sync()
    return made


@pytest.fixture
def open_tab(browser, model, whole_harness):
    """Opens a tab on a computer's web host, which is started with the companion if it is not running yet."""
    hosts = {}
    with ExitStack() as stack:

        def open_on(computer, **options):
            if computer not in hosts:
                computer.run("companion", "install")
                hosts[computer] = stack.enter_context(WebHost(computer, model, whole_harness))
            tab = Tab(browser, hosts[computer], **options)
            tab.host = hosts[computer]
            return tab

        yield open_on
