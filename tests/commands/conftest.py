import pytest

from tests.support.cli import tsmon  # noqa: F401
from tests.support.files import restore_real
from tests.support.watching import background  # noqa: F401


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    """The real runs with their times restored. Shared, so not to be changed."""
    return restore_real(tmp_path_factory.mktemp("real"))
