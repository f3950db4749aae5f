"""JSON as people really save it: with NaN, a byte-order mark, UTF-16, or cut short."""

from __future__ import annotations

import json

import orjson

from tsmon.formats.rows import LFS_POINTER, LFS_START, BadFile


class Unfinished(BadFile):
    """The bytes are what a write that is still under way would leave."""


def loads(data: bytes) -> object:
    """Raises BadFile with the cause."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return _loads_leniently(data)


def _loads_leniently(data: bytes) -> object:
    """The standard library is slower than orjson, but reads NaN and other encodings."""
    check_start(data)
    text = data.decode(json.detect_encoding(data), "replace")
    try:
        return json.loads(text)
    except RecursionError:
        raise BadFile("nested too deeply") from None
    except json.JSONDecodeError as error:
        if text.endswith("\0"):
            raise Unfinished("ends in zero bytes") from None
        if error.msg.startswith("Unterminated") or not set(text[error.pos :]) & set("}]"):
            raise Unfinished(f"cut off after {len(data):,} bytes") from None
        raise BadFile(f"invalid JSON at line {error.lineno:,}, column {error.colno:,}") from None
    except ValueError:
        raise BadFile("holds a number with thousands of digits") from None


def check_written(head: bytes) -> None:
    """Raise BadFile if these first bytes are only what a write, a crash or a clone leaves for a file."""
    if not head:
        raise Unfinished("the file is empty")
    if not head[:64].strip(b"\0"):
        raise Unfinished("filled with zero bytes")
    if head.startswith(LFS_START):
        raise BadFile(LFS_POINTER)


def check_start(head: bytes) -> None:
    """Raise BadFile if the first bytes already show that no JSON object or list follows."""
    check_written(head)
    text = head[:4096].decode(json.detect_encoding(head), "ignore").lstrip()
    if text and not text.startswith(("{", "[")):
        raise BadFile("not JSON")
