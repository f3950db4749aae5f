"""JSON as people really save it: with NaN, a byte-order mark, UTF-16, or cut short."""

from __future__ import annotations

import codecs

import orjson

from tsmon.formats.rows import LFS_POINTER, BadFile

_MARKS = ((codecs.BOM_UTF8, "utf-8-sig"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))


class Unfinished(BadFile):
    """The bytes are what a write that is still under way would leave."""


def loads(data: bytes) -> object:
    """Raises BadFile with the cause."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return _loads_leniently(data)


def _loads_leniently(data: bytes) -> object:
    import json

    check_start(data)
    text = data.decode(encoding_of(data), "replace")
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


def encoding_of(head: bytes) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if b"\0" in head[:2]:
        return "utf-16-be" if head.startswith(b"\0") else "utf-16-le"
    return "utf-8"


def check_start(head: bytes) -> None:
    """Raise BadFile if the first bytes already show that no JSON object or list follows."""
    if not head:
        raise Unfinished("the file is empty")
    if not head[:64].strip(b"\0"):
        raise Unfinished("filled with zero bytes")
    text = head[:4096].decode(encoding_of(head), "ignore").lstrip()
    if text.startswith("version https://git-lfs"):
        raise BadFile(LFS_POINTER)
    if text and not text.startswith(("{", "[")):
        raise BadFile("not JSON")
