import pytest

from tests.support.files import restore_real
from tests.support.screen import snapshot_of
from tests.support.tty import tty  # noqa: F401
from tests.support.weights import with_weights


@pytest.fixture(scope="session")
def real_directory(tmp_path_factory):
    return with_weights(restore_real(tmp_path_factory.mktemp("real")))


@pytest.fixture(scope="session")
def sweep_directory(real_directory):
    return real_directory / "sweep"


@pytest.fixture(scope="session")
def real(real_directory):
    return snapshot_of(real_directory)


@pytest.fixture(scope="session")
def sweep(sweep_directory):
    return snapshot_of(sweep_directory)
