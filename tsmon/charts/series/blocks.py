"""Summaries of a long series by blocks, so that drawing it again reads only its new rows."""

from __future__ import annotations

import math
import struct
import zlib
from array import array
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, cast

from tsmon.analysis.statistics import mean_within
from tsmon.model.series import Series, per_series

T = TypeVar("T")

BLOCK = 64  # points; a span takes its whole blocks from summaries, and reads only its two ends
LONG = 8192  # below this, reading every point takes under a millisecond
_CHUNK = 64 * BLOCK  # the unit that is cached; a growing series has at most this much to read again
_CHUNKS_KEPT = 4096  # 16 million points, in about 8 MB
_VERSIONS_KEPT = 4  # of one kind on one series: the main chart and the grid, each at two gutter widths


class Summary(NamedTuple):
    """The finite values of some points. With none, `low` is above `high` and `mean` is NaN."""

    low: float
    high: float
    mean: float
    nonfinite: int  # how many of the points are NaN or infinite


class Blocks(NamedTuple):
    """The fields of a `Summary` for each whole block."""

    lows: array[float]
    highs: array[float]
    means: array[float]
    nonfinite: bytearray


def memoised(series: Series, kind: str, key: Hashable, make: Callable[[], T]) -> T:
    """`make()`, kept on the series among the last few results of its kind."""
    kept: dict[Hashable, Any] = series.memo.setdefault(kind, {})
    found: T = kept.pop(key) if key in kept else make()
    kept[key] = found
    if len(kept) > _VERSIONS_KEPT:
        del kept[next(iter(kept))]
    return found


def extremes(parts: Iterable[Sequence[float]]) -> tuple[array[float], array[float]]:
    """The lowest and highest of each part, all finite. One plain loop beats `min` and `max` by a third."""
    lows, highs = [], []
    for part in parts:
        low = high = part[0]
        for value in part:
            if value < low:
                low = value
            elif value > high:
                high = value
        lows.append(low)
        highs.append(high)
    return array("d", lows), array("d", highs)


def summarise(values: Sequence[float]) -> Summary:
    total = sum(values)
    if values and math.isfinite(total):
        return Summary(min(values), max(values), total / len(values), 0)
    finite = list(filter(math.isfinite, values))
    low, high = min(finite, default=math.inf), max(finite, default=-math.inf)
    return Summary(low, high, mean_of(finite), len(values) - len(finite))


def mean_of(values: Sequence[float]) -> float:
    """Of the finite values; NaN if there are none."""
    total = sum(values)
    if values and math.isfinite(total):
        return total / len(values)
    return math.nan if (mean := mean_within(values)) is None else mean


def listed(values: Sequence[float], start: int, stop: int) -> tuple[float, ...]:
    """A slice of a series' column, unpacked: several times faster to go through."""
    part = cast(memoryview, values)[start:stop]
    return struct.unpack(f"{len(part)}d", part)


def summary_of(series: Series, start: int, stop: int) -> Summary:
    """Of the points from index `start` up to `stop`. In a long span, `mean` is of the whole blocks."""
    first, last = -(-start // BLOCK), stop // BLOCK
    if len(series) < LONG or last - first < 2:
        return summarise(listed(series.values, start, stop))
    blocks = blocks_of(series)
    ends = summarise(listed(series.values, start, first * BLOCK) + listed(series.values, last * BLOCK, stop))
    mean = mean_of(blocks.means[first:last])
    return Summary(
        min(ends.low, min(blocks.lows[first:last])),
        max(ends.high, max(blocks.highs[first:last])),
        ends.mean if math.isnan(mean) else mean,
        ends.nonfinite + sum(blocks.nonfinite[first:last]),
    )


def count_nonfinite(series: Series) -> int:
    return summary_of(series, 0, len(series)).nonfinite


def index_of(series: Series, value: float, start: int, stop: int) -> int:
    """Where `value`, the lowest or highest from `start` up to `stop`, first occurs there."""
    if len(series) >= LONG:
        blocks = blocks_of(series)
        for block in range(start // BLOCK, stop // BLOCK):
            if blocks.lows[block] <= value <= blocks.highs[block] and value in listed(
                series.values, max(start, block * BLOCK), (block + 1) * BLOCK
            ):
                stop = (block + 1) * BLOCK
                break
        start = max(start, (stop - 1) // BLOCK * BLOCK)
    return start + listed(series.values, start, stop).index(value)


@per_series
def blocks_of(series: Series) -> Blocks:
    """Safe to call from any thread."""
    blocks = Blocks(array("d"), array("d"), array("d"), bytearray())
    values = cast(memoryview, series.values)
    for start in range(0, len(series), _CHUNK):
        chunk = values[start : start + _CHUNK]
        part = _cached(chunk) if len(chunk) == _CHUNK else _read(chunk)
        blocks.lows.extend(part.lows)
        blocks.highs.extend(part.highs)
        blocks.means.extend(part.means)
        blocks.nonfinite.extend(part.nonfinite)
    return blocks


def _cached(chunk: memoryview) -> Blocks:
    slot = _slot_for(zlib.crc32(chunk), chunk[:: _CHUNK // 4].tobytes())
    if not slot:
        slot.append(_read(chunk))
    return slot[0]


@lru_cache(_CHUNKS_KEPT)
def _slot_for(checksum: int, sample: bytes) -> list[Blocks]:
    """Keyed by a chunk's content, so the next version of a series finds it, and no series is kept alive."""
    return []


def _read(chunk: memoryview) -> Blocks:
    parts = list(struct.iter_unpack(f"{BLOCK}d", chunk[: len(chunk) // BLOCK * BLOCK]))
    totals = list(map(sum, parts))
    if math.isfinite(sum(totals)):
        means = array("d", [total / BLOCK for total in totals])
        return Blocks(*extremes(parts), means, bytearray(len(parts)))
    lows, highs, averages, nonfinite = zip(*map(summarise, parts), strict=True)
    return Blocks(array("d", lows), array("d", highs), array("d", averages), bytearray(nonfinite))
