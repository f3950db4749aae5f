import pytest

from tsmon.analysis.liveness.status import Write, date_write

NOW = 5000


@pytest.mark.parametrize(
    ("mtime", "ctime", "happened_after", "expected"),
    [
        pytest.param(1000, 1000, None, Write(1000), id="an old write"),
        pytest.param(4990, 4990, 4999, Write(4990), id="a new write"),
        pytest.param(5030, 5030, None, Write(NOW), id="a clock that is a little fast"),
        pytest.param(9000, 9000, None, Write(NOW, ahead=4000), id="a fast clock"),
        pytest.param(9000, 2000, None, Write(2000, ahead=4000), id="copied from a fast clock"),
        pytest.param(9000, 0, None, Write(NOW, ahead=4000), id="no ctime"),
        pytest.param(1000, 1000, 4999, Write(NOW), id="a slow clock"),
        pytest.param(1000, 1000, 500, Write(1000), id="written while we did not look"),
        pytest.param(1000, 4999, 4999, Write(1000), id="an old file copied in"),
    ],
)
def test_when_a_write_was_made(mtime, ctime, happened_after, expected):
    assert date_write(mtime, ctime, NOW, happened_after) == expected
