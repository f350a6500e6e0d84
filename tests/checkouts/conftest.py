import pytest

from tests.support.checkouts import clones
from tests.support.sealed import KEY


@pytest.fixture
def encrypted(repository):
    repository.key = KEY


@pytest.fixture
def pair(encrypted, tmp_path, desktop, laptop):
    """Two clones that are both carried, and a session that both computers have."""
    there, here = clones(tmp_path, desktop, laptop)
    there.carry(), here.carry()
    session = desktop.share("first")
    laptop.sync()
    return there, here, session
