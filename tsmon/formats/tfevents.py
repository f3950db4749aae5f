"""TensorBoard event files: checksummed records, each holding one protobuf `Event`."""

from __future__ import annotations

import marshal
import math
import operator
import re
import struct
from array import array
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import compress
from typing import NamedTuple

import orjson

from tsmon.formats.json_text import loads
from tsmon.formats.protobuf import as_bytes, as_text, fields, varint
from tsmon.formats.rows import LFS_POINTER, LFS_START, MAX_METRICS, BadFile, LogFacts, Row
from tsmon.formats.scalars import Scalars

_HEADER = 12  # the payload's length, and a checksum of that
_FOOTER = 4  # the payload's checksum
_LARGEST_READ = 4 << 20  # larger records are pictures or graphs, and are passed over unread
_LARGEST_RECORD = 2 << 30  # protobuf's own limit
_MAX_CACHED = 4 * MAX_METRICS  # so that an odd file cannot fill the memory
_MAX_PATTERNS = 16  # of one file, as compiling one takes as long as reading a hundred rows
_WIDEST_PATTERN = 100  # metrics
_MAX_HELD = 100  # rows; the Trainer shows itself in its first
_MAX_STEP = 2**63 - 1

# The wall time's field number, where a record's header could precede it.
_PAYLOAD_START = re.compile(rb"\x09(?<=\x00{5}....\x09)", re.DOTALL)
# Nearly every record is plain: a time and a step, which these groups take, then a tag and a float32.
_PLAIN_OPENING = re.compile(rb".(.{8})\x10([\x80-\xff]{0,4}[\0-\x7f])", re.DOTALL)
_NO_CHECKSUM = bytes(_FOOTER)
_double = struct.Struct("<d").unpack_from
_float = struct.Struct("<f").unpack_from

_PREFIXES = {"train": "", "eval": "eval_", "test": "test_"}
_GROUPS = tuple(f"{group}/" for group in _PREFIXES)
_TRAINER_TAGS = ("train/epoch", "train/total_flos", "eval/runtime", "test/runtime")
_SUMMARY_OPENERS = ("train_runtime", "train_samples_per_second", "total_flos")
_TEXTS = ("args/text_summary", "model_config/text_summary")
_SETTINGS_TABLE = "hyperparameters/text_summary"
# A tensor's dtype: the field that lists such values, and how one is packed.
_REAL_TENSORS = {1: (5, "<f"), 2: (6, "<d")}
_WHOLE_TENSORS = {3: (7, "<i"), 9: (10, "<q")}


class _Metric(NamedTuple):
    name: str
    opens_row: bool  # after an `epoch`, it belongs to the next row


def recognises(head: bytes) -> bool:
    """Whether an event file, from whichever writer, can start with these bytes."""
    return len(head) < _HEADER or _length(head[:_HEADER]) is not None


class EventParser:
    """Gives rows as the Trainer logged them, though the end of a piece may cut one in two.

    A file is the Trainer's if it has its arguments, or else one of its own tags and none outside its
    prefixes. Any other gives a recording, with the tags as they are.

    Decoding and checking every record takes ten times as long (0.94 s against 0.09 s for 10,000 rows). So
    only a record with a new tag, an unusual step or a blank checksum is, and damage never invents a metric
    or a step. The others are recognised by their bytes: one at a time, or whole rows that are like the last.
    """

    def __init__(self, path: str = "") -> None:
        self.facts = LogFacts()
        self._pending = bytearray()
        self._wanted = 0  # the size at which `_pending` holds a whole record
        self._offset = 0  # of `_pending` in the file
        self._to_skip = 0
        self._resyncing = False
        self._scalars: Scalars | None = Scalars(path)  # until the Trainer's arguments come
        self._tags: dict[str, str] = {}  # by name
        self._has_own_tag = self._has_other_tag = False
        self._held: list[Row] = []  # until it shows whose they are
        # Rows that look like the Trainer's, packed, in case a later tag makes a recording of them.
        self._unrecorded: list[bytes] = []
        self._lengths: dict[bytes, int] = {}  # by header
        self._layouts: dict[bytes, _Metric] = {}  # by the bytes between the step and a float32
        self._patterns: dict[object, re.Pattern[bytes] | None] = {}  # of whole rows
        self._strides: set[int] = {0}  # differences seen between neighbouring steps
        self._step = -1
        self._time: float | None = None
        self._in_row: set[str] = set()
        # What the current piece has given. Values are made decimal all at once, which is faster.
        self._names: list[str] = []
        self._values = bytearray()  # float32
        self._exact: dict[int, float] = {}  # values that never were float32, by index
        self._starts: list[tuple[int, int, float | None]] = []  # index, step and time of each row

    def feed(self, data: bytes) -> list[Row]:
        skipped = min(self._to_skip, len(data))
        self._to_skip -= skipped
        self._pending += data[skipped:]
        if len(self._pending) < self._wanted:
            return []
        data = bytes(self._pending)
        self._starts = [(0, self._step, self._time)]
        used = self._read(data)
        self._pending = bytearray(data[used:])
        self._to_skip += max(used - len(data), 0)
        self._offset += used
        return self._trainers_rows(self._take_rows())

    def _trainers_rows(self, rows: list[Row]) -> list[Row]:
        if (scalars := self._scalars) and rows:
            self._unrecorded.append(marshal.dumps([row[:3] for row in rows]))
        if not scalars:
            self._unrecorded.clear()
            self._held += rows
        elif not self._has_other_tag:
            self._held += (row for row in rows if row.step >= 0)
        if scalars and (self._has_other_tag or not self._has_own_tag):
            self._record(scalars)
            del self._held[_MAX_HELD:]
            return []
        self.facts.recordings, rows, self._held = [], self._held, []
        return rows

    def _record(self, scalars: Scalars) -> None:
        for piece in self._unrecorded:
            for step, values, time in marshal.loads(piece):
                scalars.add(step, {self._tags[name]: value for name, value in values.items()}, time)
        self._unrecorded.clear()
        self.facts.recordings = [scalars.recording]

    def _read(self, data: bytes) -> int:
        """Read whole records, and return the position of the first byte still needed."""
        size, at, step, encoded_step = len(data), 0, 0, b""
        lengths, layouts, strides = self._lengths, self._layouts, self._strides
        names, values, open_plain = self._names, self._values, _PLAIN_OPENING.match
        self._wanted = 0
        while at + _HEADER <= size:
            length = None if self._resyncing else lengths.get(data[at : at + _HEADER])
            if length is None:
                at, length = self._find_record(data, at)
                if length is None:
                    break
            start = at + _HEADER
            end = start + length
            if length > _LARGEST_READ:
                at = end + _FOOTER
                continue
            if end + _FOOTER > size:
                self._wanted = end + _FOOTER - at
                break
            at = end + _FOOTER
            if opening := open_plain(data, start, end):
                if opening[2] != encoded_step:
                    step = _step(encoded_step := opening[2])
                metric = layouts.get(data[opening.end() : end - 4])
                if metric and step - self._step in strides and data[end:at] != _NO_CHECKSUM:
                    name, opens_row = metric
                    may_repeat = step != self._step and name in self._in_row and len(self._starts) > 1
                    if may_repeat and (after := self._read_alike(data, start - _HEADER, len(encoded_step))):
                        at = after
                        continue
                    if opens_row or step != self._step or name in self._in_row:
                        self._start_row_if_new(metric, step, _double(opening[1])[0])
                    self._in_row.add(name)
                    names.append(name)
                    values += data[end - 4 : end]
                    continue
            try:
                self._read_event(data[start:end], data[end:at])
            except (ValueError, struct.error):
                self._damage("an unreadable record", start - _HEADER)
                at, self._resyncing = start, True  # it may have been cut short, with good ones inside it
        return at

    def _read_alike(self, data: bytes, at: int, step_size: int) -> int | None:
        """Read whole rows while they are laid out like the last. Returns their end, if there are any."""
        names = self._names[self._starts[-1][0] :]
        pattern = self._row_pattern(tuple(names), step_size)
        end, step = None, self._step
        while pattern and (row := pattern.match(data, end or at)):
            time, encoded_step, *values = row.groups()
            stride = _step(encoded_step) - step
            if not stride or stride not in self._strides:
                break
            end, step = row.end(), step + stride
            self._starts.append((len(self._names), step, _wall_time(_double(time)[0])))
            self._names += names
            self._values += b"".join(values)
        _, self._step, self._time = self._starts[-1]
        return end

    def _row_pattern(self, names: tuple[str, ...], step_size: int) -> re.Pattern[bytes] | None:
        key = names, step_size
        if (
            key not in self._patterns
            and len(names) <= _WIDEST_PATTERN
            and len(self._patterns) < _MAX_PATTERNS
        ):
            layouts = {metric.name: layout for layout, metric in self._layouts.items()}
            is_plain = layouts.keys() >= set(names)
            self._patterns[key] = (
                _row_pattern([layouts[name] for name in names], step_size) if is_plain else None
            )
        return self._patterns.get(key)

    def _find_record(self, data: bytes, at: int) -> tuple[int, int | None]:
        """The position and length of the next record, or else where to go on looking."""
        if not self._resyncing:
            header = data[at : at + _HEADER]
            length = _length(header)
            if length is not None and length <= _LARGEST_RECORD:
                if len(self._lengths) < _MAX_CACHED:
                    self._lengths[header] = length
                return at, length
            if not self._offset + at and LFS_START.startswith(header):
                self.facts.damage = LFS_POINTER
            elif length is not None:
                self._damage("a record of absurd length", at)
            else:
                self._damage("a bad checksum" if any(header) else "zero bytes in place of records", at)
            self._resyncing = True
        for match in _PAYLOAD_START.finditer(data, at + _HEADER):
            found = match.start() - _HEADER
            if (length := _length(data[found : match.start()])) is not None:
                self._resyncing = False
                return found, length
        return max(at, len(data) - _HEADER), None

    def _damage(self, cause: str, at: int) -> None:
        self.facts.damage = self.facts.damage or f"{cause} at byte {self._offset + at:,}"

    def _read_event(self, payload: bytes, checksum: bytes) -> None:
        """Any record at all. Raises ValueError or struct.error if it is damaged."""
        event = dict(fields(payload))
        step, summary = event.get(2, 0), as_bytes(event.get(5))
        if not isinstance(step, int) or step >> 64:
            raise ValueError
        items = [dict(fields(as_bytes(item))) for number, item in fields(summary) if number == 1]
        tagged = [(as_text(item.get(1)), item) for item in items]
        wanted = not items or any(2 in item or 8 in item for item in items)
        if wanted and len(payload) < 1 << 16 and _checksum(payload) != checksum:
            raise ValueError
        for tag, item in tagged:
            if tag in _TEXTS:
                self._read_text(tag, _inner(item, 8, 8))
            elif tag == _SETTINGS_TABLE and self._scalars:
                self._scalars.add_table(as_text(_inner(item, 8, 8)))
            elif tag.startswith("_hparams_/"):
                if self._scalars:
                    self._scalars.add_settings(_hparams(_inner(item, 9, 1, 2, 3)))
            # A step is a signed int64. A negative one, as scripts log before training, is not the Trainer's.
            elif (step <= _MAX_STEP or self._scalars) and (scalar := _scalar(item)):
                metric = self._metric_of(tag)
                self._add(
                    metric, step - (step >> 63 << 64), _double(as_bytes(event.get(1)) or bytes(8))[0], *scalar
                )
                simple = list(event) in ([1, 2, 5], [1, 5]) and len(items) == 1 and list(item) == [1, 2]
                if simple and len(self._layouts) < _MAX_CACHED:
                    field_head = 2 if len(summary) < 0x80 else 3
                    self._layouts[payload[-len(summary) - field_head : -4]] = metric

    def _metric_of(self, tag: str) -> _Metric:
        if not self._scalars:
            return _metric(tag)
        is_other = not tag.startswith(_GROUPS)
        self._has_other_tag |= is_other
        self._has_own_tag |= tag in _TRAINER_TAGS
        metric = _Metric(f"\0{tag}", False) if is_other else _metric(tag)  # `loss` is not `train/loss`
        if self._tags.setdefault(metric.name, tag) != tag:  # nor is `train/eval_x` `eval/x`
            metric = _Metric(f"\0{tag}", False)
            self._tags[metric.name] = tag
        return metric

    def _read_text(self, tag: str, text: bytes) -> None:
        try:
            content = loads(text)
        except BadFile:
            return
        if not isinstance(content, dict):
            return
        if tag == _TEXTS[0] and self._scalars and "max_steps" not in content:  # a script's own arguments
            self._scalars.add_settings(content)
        elif tag == _TEXTS[0]:
            if self._scalars and self._has_other_tag:  # what a script logged before the Trainer began
                self._names.clear()
                self._values.clear()
                self._exact, self._starts, self._held = {}, [(0, self._step, self._time)], []
                self._layouts.clear()
                self._patterns.clear()
            self._scalars, self.facts.arguments = None, content
            limit = content.get("max_steps")
            self.facts.max_steps = limit if type(limit) is int and 0 < limit <= _MAX_STEP else None
        else:
            self.facts.model_config = content

    def _add(self, metric: _Metric, step: int, time: float, value: float, narrow: bool) -> None:
        if len(self._strides) < _MAX_CACHED:
            self._strides.add(step - self._step)
        self._start_row_if_new(metric, step, time)
        self._in_row.add(metric.name)
        if not narrow:
            self._exact[len(self._names)] = value
        self._names.append(metric.name)
        self._values += struct.pack("<f", value if narrow else 0.0)

    def _start_row_if_new(self, metric: _Metric, step: int, time: float) -> None:
        """Start a new row if this metric is no part of the current one."""
        row = self._in_row
        if step == self._step and metric.name not in row:
            if not metric.opens_row or "epoch" not in row:
                return
            if metric.name == "train_runtime" and "num_input_tokens_seen" in row and "loss" in row:
                return  # training rows have a clock when tokens are counted
        row.clear()
        self._step, self._time = step, _wall_time(time)
        self._starts.append((len(self._names), step, self._time))

    def _take_rows(self) -> list[Row]:
        names, values = self._names, _shortest(struct.unpack(f"<{len(self._names)}f", self._values))
        for index, value in self._exact.items():
            values[index] = value
        ends = [start for start, _, _ in self._starts[1:]] + [len(names)]
        self._names, self._values, self._exact = [], bytearray(), {}
        return [
            Row(step, dict(zip(names[start:end], values[start:end], strict=True)), time)
            for (start, step, time), end in zip(self._starts, ends, strict=True)
            if start < end
        ]


def _row_pattern(layouts: list[bytes], step_size: int) -> re.Pattern[bytes]:
    """A record for each layout, all at one step. Its groups are the time, the step and each value."""
    records: list[bytes] = []
    for layout in layouts:
        length = struct.pack("<Q", 10 + step_size + len(layout) + 4)
        opening = rb".{9}\x10\2" if records else _PLAIN_OPENING.pattern
        records.append(re.escape(length + _checksum(length)) + opening + re.escape(layout))
    return re.compile(b"".join(record + rb"(.{4})(?!\0{4}).{4}" for record in records), re.DOTALL)


@lru_cache(maxsize=4096)  # most runs log at the same steps
def _step(encoded: bytes) -> int:
    return varint(encoded, 0)[0]


def _wall_time(time: float) -> float | None:
    return time if 0 < time < math.inf else None


def _metric(tag: str) -> _Metric:
    group, _, rest = tag.partition("/")
    name = _PREFIXES[group] + rest if rest and group in _PREFIXES else tag
    return _Metric(name, name.startswith(("eval_", "test_")) or name in _SUMMARY_OPENERS)


def _scalar(item: dict[int, int | bytes]) -> tuple[float, bool] | None:
    """A summary value's number, if it is one, and whether it was stored as a float32."""
    if 2 in item:
        return _float(as_bytes(item[2]))[0], True
    tensor = dict(fields(as_bytes(item.get(8))))
    dtype = tensor.get(1)
    if not isinstance(dtype, int) or not (kind := _REAL_TENSORS.get(dtype) or _WHOLE_TENSORS.get(dtype)):
        return None
    field, packing = kind
    listed = tensor.get(field, b"")
    if dtype in _WHOLE_TENSORS and listed != b"":
        whole, end = (listed, 0) if isinstance(listed, int) else varint(listed, 0)
        return None if end < len(as_bytes(listed)) else (float(whole - (whole >> 63 << 64)), False)
    content = as_bytes(tensor.get(4) or listed)
    if len(content) != struct.calcsize(packing):
        return None
    return float(struct.unpack(packing, content)[0]), packing == "<f"


def _inner(item: dict[int, int | bytes], *numbers: int) -> bytes:
    """A field of a field, and so on."""
    found = as_bytes(item.get(numbers[0]))
    return _inner(dict(fields(found)), *numbers[1:]) if numbers[1:] else found


def _hparams(session: bytes) -> dict[str, object]:
    """The settings that the hparams plugin has: a map whose values are a number, a text or a truth."""
    settings: dict[str, object] = {}
    for entry in (dict(fields(as_bytes(pair))) for number, pair in fields(session) if number == 1):
        value, name = dict(fields(_inner(entry, 2))), as_text(_inner(entry, 1))
        if 2 in value:
            real = _double(_inner(value, 2))[0]
            settings[name] = int(real) if real.is_integer() else real
        else:
            settings[name] = bool(value[4]) if 4 in value else as_text(_inner(value, 3))
    return settings


def _shortest(values: Sequence[float]) -> list[float]:
    """Each float32 as the shortest decimal that gives it back: 0.003, not 0.003000000026077032."""
    result: list[float] = list(values)
    left = [index for index, value in enumerate(values) if value and math.isfinite(value)]
    for digits in (6, 7, 8, 9):  # fewer than 6 come out of 6 by themselves, and 9 always suffice
        wanted = tuple(map(values.__getitem__, left))
        text = (b"%%.%dg," % digits * len(wanted) % wanted)[:-1]
        decimals = list(map(float, orjson.loads(b"[%s]" % text)))  # much faster than `float` on each text
        for index, decimal in zip(left, decimals, strict=True):
            result[index] = decimal
        left = list(compress(left, map(operator.ne, wanted, array("f", decimals))))
    return result


def _length(header: bytes) -> int | None:
    return int.from_bytes(header[:8], "little") if _checksum(header[:8]) == header[8:] else None


def _checksum(data: bytes) -> bytes:
    """CRC-32C, rotated and offset as TensorFlow does it."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


@cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [crc >> 1 ^ (0x82F63B78 if crc & 1 else 0) for crc in table]
    return table
