import signal

import pytest

from tests.support.cli import tsmon  # noqa: F401
from tests.support.files import restore_real
from tests.support.tty import tty  # noqa: F401
from tests.support.watching import background  # noqa: F401
from tests.support.weights import with_weights


@pytest.fixture(autouse=True)
def buffered_output(monkeypatch):
    """As users have it; unbuffered output would hide a missing flush."""
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


@pytest.fixture(autouse=True)
def interruptible_children():
    """A test run started in the background ignores SIGINT, and its children would too."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    """The real runs with their times restored. Shared, so not to be changed."""
    runs = restore_real(tmp_path_factory.mktemp("real"))
    with_weights(runs / "sweep")
    return runs
