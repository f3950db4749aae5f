"""The pages of an SQLite database as of its last commit, which may lie partly in a file beside it."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence

from tsmon.formats.rows import BadFile, ReadSpans

MAGIC = b"SQLite format 3\0"
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
_JOURNAL_HEADER = struct.Struct(">8sII4xII")  # magic, records, checksum seed, sector size, page size
_WAL_MAGIC = bytes.fromhex("377f06")  # the next byte gives the byte order of its checksums
_WAL_HEADER, _FRAME_HEADER = 32, 24
_LARGEST_BESIDE = 64 << 20  # SQLite empties a write-ahead log at about 4 MiB


class Pages:
    read: ReadSpans  # set before each look

    def __init__(self, path: str) -> None:
        self._path = path
        self._size = 4096
        self.usable = 4096  # bytes of each page
        self.schema_version = b""
        self._committed: dict[int, bytes] = {}  # pages that overrule the database's own
        self._wal_header = b""
        self._wal_end = 0  # of the last commit that was read
        self._wal_checksum = (0, 0)

    def refresh(self) -> None:
        """Move on to the latest commit. Raises BadFile or OSError."""
        (header,) = self.read(self._path, [(0, 100)])
        size = int.from_bytes(header[16:18], "big")
        self._size = 65536 if size == 1 else size
        if len(header) < 100 or not header.startswith(MAGIC) or self._size < 512:
            raise BadFile("the database's header is damaged")
        self.usable = self._size - header[20]
        if header[18] == 2:
            self._read_wal()
        else:
            is_writing = self._beside("-journal", 0, len(_JOURNAL_MAGIC)) == _JOURNAL_MAGIC
            self._committed = dict(_old_pages(self._beside("-journal", 0))) if is_writing else {}
            self._wal_header = b""
        self.schema_version = self._committed.get(1, header)[40:44]

    def get(self, numbers: Sequence[int]) -> list[bytes]:
        """A page that does not exist is empty."""
        wanted = [number for number in numbers if number > 0 and number not in self._committed]
        spans = [((number - 1) * self._size, self._size) for number in wanted]
        stored = dict(zip(wanted, self.read(self._path, spans), strict=True))
        return [self._committed.get(number) or stored.get(number, b"") for number in numbers]

    def _beside(self, suffix: str, start: int, size: int = _LARGEST_BESIDE) -> bytes:
        try:
            (data,) = self.read(self._path + suffix, [(start, size)])
        except FileNotFoundError:
            return b""
        if len(data) == _LARGEST_BESIDE:
            raise BadFile(f"its {suffix} file is over {_LARGEST_BESIDE >> 20} MiB")
        return data

    def _read_wal(self) -> None:
        """Take in the commits that were appended to the write-ahead log since last time."""
        header = self._beside("-wal", 0, _WAL_HEADER)
        is_log = len(header) == _WAL_HEADER and header.startswith(_WAL_MAGIC)
        if header != self._wal_header or not is_log:  # its pages have been moved into the database
            self._committed, self._wal_header, self._wal_end = {}, header, _WAL_HEADER
            self._wal_checksum = struct.unpack(">II", header[24:]) if is_log else (0, 0)
        salt, order = header[16:24], ">" if is_log and header[3] & 1 else "<"
        # A log is written over from its start, so most of it may be frames with an old salt.
        frame_size, wanted = _FRAME_HEADER + self._size, 1
        at, checksum, uncommitted = self._wal_end, self._wal_checksum, {}
        while is_log and len(frames := self._beside("-wal", at, wanted * frame_size)) >= frame_size:
            for start in range(0, len(frames) - frame_size + 1, frame_size):
                frame = frames[start : start + frame_size]
                number, is_commit, its_salt, *stated = struct.unpack_from(">II8sII", frame)
                checksum = _checksum(frame[:8] + frame[_FRAME_HEADER:], order, *checksum)
                if its_salt != salt or list(checksum) != stated:
                    return
                at += frame_size
                uncommitted[number] = frame[_FRAME_HEADER:]
                if is_commit:
                    self._committed |= uncommitted
                    self._wal_end, self._wal_checksum, uncommitted = at, checksum, {}
            wanted = min(wanted * 8, 512)
            if len(self._committed) + len(uncommitted) > _LARGEST_BESIDE // self._size:
                raise BadFile(f"its -wal file is over {_LARGEST_BESIDE >> 20} MiB")


def _checksum(data: bytes, order: str, first: int, second: int) -> tuple[int, int]:
    for one, other in struct.iter_unpack(f"{order}II", data):
        first = (first + one + second) & 0xFFFFFFFF
        second = (second + other + first) & 0xFFFFFFFF
    return first, second


def _old_pages(journal: bytes) -> Iterator[tuple[int, bytes]]:
    """What a rollback journal has saved of the pages that an unfinished write is changing."""
    at = 0
    while journal.startswith(_JOURNAL_MAGIC, at) and at + _JOURNAL_HEADER.size <= len(journal):
        _, count, seed, sector, size = _JOURNAL_HEADER.unpack_from(journal, at)
        if sector < _JOURNAL_HEADER.size or size < 512:
            return
        at += sector
        for _ in range(min(count, (len(journal) - at) // (size + 8))):
            number, page, checksum = struct.unpack_from(f">I{size}sI", journal, at)
            if (seed + sum(page[size - 200 : 0 : -200])) & 0xFFFFFFFF != checksum:
                return
            yield number, page
            at += size + 8
        at += -at % sector
