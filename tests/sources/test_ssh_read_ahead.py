import random

import pytest

from tsmon.sources.base import Span
from tsmon.sources.ssh.requests import ReadAhead, Request, cut

SLICE = 256 << 10
DATA = random.Random(0).randbytes(30 * SLICE + 12_345)


class Far:
    def __init__(self, data=DATA):
        self.asked = []
        self.ahead = ReadAhead(self._answer)
        self._data = data

    def read(self, start, size):
        span = Span("/file", start, size)
        return cut(span, self.ahead.cover(span, len(DATA)))

    def _answer(self, span):
        self.asked.append(span)
        request = Request("read", span, 0)
        request.data += self._data[span.start : span.start + span.size]
        request.done.set()
        return request


@pytest.mark.parametrize("length", [len(DATA), 5 * SLICE + 7], ids=["as listed", "cut short since"])
def test_any_reads_give_the_right_bytes(length):
    chance, far, start = random.Random(1), Far(DATA[:length]), 0
    for _ in range(300):
        size = chance.choice([0, 1, 4096, SLICE, SLICE + 64, 3 * SLICE])
        assert far.read(start, size) == DATA[start : min(start + size, length)]
        end = start + size
        start = chance.choice([end, end, end, max(end - 64, 0), chance.randrange(len(DATA))]) % len(DATA)


@pytest.mark.parametrize("overlap", [0, 64])
def test_reading_on_asks_early_and_for_each_byte_once(overlap):
    far = Far()
    for position in range(0, len(DATA), SLICE):
        assert position == 0 or any(span.start == position for span in far.asked)
        start = max(position - overlap, 0)
        far.read(start, min(position + SLICE, len(DATA)) - start)
    assert sum(span.size for span in far.asked) == len(DATA)


def test_a_small_read_fetches_no_more_than_itself():
    far = Far()
    far.read(100, 4096)
    assert far.asked == [Span("/file", 100, 4096)]


def test_what_nobody_comes_for_is_dropped():
    far = Far()
    far.read(0, SLICE)
    far.ahead.forget_unused()
    far.ahead.forget_unused()
    far.read(SLICE, 10)
    assert far.asked[-1] == Span("/file", SLICE, 10)
