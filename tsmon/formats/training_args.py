"""`training_args.bin`, read without torch and without an unpickler.

The file is a pickle, and loading a pickle runs whatever it names. Here `pickletools` only cuts it
into opcodes, and every class or call in it becomes an inert record: no name is ever looked up.
"""

from __future__ import annotations

import io
import pickletools
import re
import zipfile
import zlib
from dataclasses import dataclass, field
from typing import Any

from tsmon.formats.json_text import Unfinished, check_written, loads
from tsmon.formats.rows import BadFile

MAX_BYTES = 2 * 2**20  # real files are 3 to 8 kB; a few carry a prompt or a word list
MAX_OPCODES = 200_000  # real files hold about 1,000; this many take a fraction of a second
MAX_VALUES = 100_000  # a value that is referred to twice counts twice, as it does in the result
MAX_DEPTH = 12  # a DeepSpeed configuration, the deepest seen, takes 6
_MAX_NAME = 200  # of a class or a member; bounds the copies that a shared name can cause

_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*\{\s*\"")
_ZIP_START = b"PK\x03\x04"
_OLD_START = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"  # the number that torch before 1.6 pickled first
_OLD_HEADERS = 3  # that number, a version and the machine's type sizes

_LITERALS = frozenset(
    {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"}
    | {"STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"}
    | {"BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8", "NONE"}
)
_SEQUENCES = {"EMPTY_LIST": 0, "EMPTY_SET": 0, "EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
# What zipfile, pickletools and a stack that does not add up raise on damaged bytes.
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, EOFError, RuntimeError)


@dataclass(eq=False)
class _Record:
    """Stands for a class or function, or for the object that calling it with `arguments` would give."""

    name: str
    arguments: list[Any] = field(default_factory=list)
    content: Any = None  # attributes, or the items of a container


def parse_training_args(data: bytes) -> dict[str, object]:
    """The arguments as plain data, secrets included. Raises BadFile."""
    try:
        root = loads(data) if _JSON_START.match(data) else _replay(_open_pickle(data))
        if isinstance(root, str):  # some trainers save the arguments as JSON text
            root = loads(root.encode(errors="replace"))
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error):
        raise BadFile("damaged or cut off") from None
    fields = root.content if isinstance(root, _Record) else root
    if not isinstance(fields, dict):
        raise BadFile("holds no training arguments")
    return _Expansion().mapping(fields, ())


def _open_pickle(data: bytes) -> io.BytesIO:
    if len(data) > MAX_BYTES:
        raise BadFile(f"larger than {MAX_BYTES // 2**20} MiB")
    if data.startswith(_ZIP_START):
        return io.BytesIO(_unzip(data))
    if _OLD_START in data[:32]:
        stream = io.BytesIO(data)
        for _ in range(_OLD_HEADERS):
            _replay(stream)
        return stream
    check_written(data)
    raise BadFile("not a file that torch saved")


def _unzip(data: bytes) -> bytes:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except zipfile.BadZipFile:  # a zip's index is written last
        raise Unfinished(f"cut off or damaged within its {len(data):,} bytes") from None
    member = next((entry for entry in archive.infolist() if entry.filename.endswith("/data.pkl")), None)
    if member is None:
        raise BadFile("a zip archive, but not one that torch saved")
    # zipfile bounds its output for these two methods only.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise BadFile("compressed in a way that torch does not use")
    if member.file_size > MAX_BYTES:
        raise BadFile(f"unpacks to more than {MAX_BYTES // 2**20} MiB")
    with archive.open(member) as file:
        return file.read(MAX_BYTES)


def _replay(stream: io.BytesIO) -> Any:
    """The next pickle of the stream, with tuples and sets as lists and objects as records."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def take(count: int | None = None) -> list[Any]:
        """The top `count` values, or all those above the last mark."""
        start = marks.pop() if count is None else len(stack) - count
        if start < 0:
            raise IndexError
        taken, stack[start:] = stack[start:], []
        return taken

    for index, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        name = opcode.name
        if index > MAX_OPCODES:
            raise BadFile("holds far more than training arguments")
        if name in _LITERALS:
            stack.append(argument)
        elif name in ("BINPUT", "LONG_BINPUT", "PUT"):
            memo[argument] = stack[-1]
        elif name in ("NEWTRUE", "NEWFALSE"):
            stack.append(name == "NEWTRUE")
        elif name in ("BINGET", "LONG_BINGET", "GET"):
            stack.append(memo[argument])
        elif name == "MEMOIZE":
            memo[len(memo)] = stack[-1]
        elif name == "MARK":
            marks.append(len(stack))
        elif name in _SEQUENCES or name in ("TUPLE", "LIST", "FROZENSET"):
            stack.append(take(_SEQUENCES.get(name)))
        elif name in ("EMPTY_DICT", "DICT"):
            stack.append(_pairs(take(0 if name == "EMPTY_DICT" else None)))
        elif name in ("APPEND", "APPENDS", "ADDITEMS"):
            items = take(1 if name == "APPEND" else None)
            _container(stack[-1], []).extend(items)
        elif name in ("SETITEM", "SETITEMS"):
            items = take(2 if name == "SETITEM" else None)
            _container(stack[-1], {}).update(_pairs(items))
        elif name == "GLOBAL":
            stack.append(_Record(str(argument).replace(" ", ".")))
        elif name == "STACK_GLOBAL":
            stack.append(_Record(".".join(part[:_MAX_NAME] for part in take(2))))
        elif name in ("REDUCE", "NEWOBJ", "NEWOBJ_EX"):
            callee, arguments, *_keywords = take(3 if name == "NEWOBJ_EX" else 2)
            if not isinstance(arguments, list):
                raise TypeError
            stack.append(_Record(callee.name, arguments))
        elif name == "BUILD":
            state = stack.pop()
            stack[-1].content = stack[-1].content or state
        elif name == "BINPERSID":  # a tensor's numbers, which lie outside the pickle
            stack[-1] = _Record("storage")
        elif name in ("POP", "POP_MARK"):
            take(1 if name == "POP" else None)
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise BadFile(f"uses the pickle opcode {name}, which torch does not write")
    return stack.pop()


def _pairs(items: list[Any]) -> dict[Any, Any]:
    pairs = zip(items[::2], items[1::2], strict=True)
    return {key: value for key, value in pairs if isinstance(key, str) or _is_small_number(key)}


def _is_small_number(key: object) -> bool:
    return isinstance(key, (int, float)) and abs(key) < 2**53


def _container(target: Any, empty: Any) -> Any:
    """Where items go: an OrderedDict or a deque is a record that gets them one by one."""
    if not isinstance(target, _Record):
        return target
    if target.content is None:
        target.content = empty
    return target.content


class _Expansion:
    """Turns the replayed graph into a tree. A few shared references can stand for billions of values."""

    def __init__(self) -> None:
        self._values = 0

    def mapping(self, items: dict[Any, Any], parents: tuple[int, ...]) -> dict[str, object]:
        return {str(key): self.value(item, parents) for key, item in items.items()}

    def value(self, value: Any, parents: tuple[int, ...]) -> object:
        self._count(1)
        if not isinstance(value, (_Record, dict, list)):
            return value
        if len(parents) >= MAX_DEPTH or id(value) in parents:
            return "…"
        parents = (*parents, id(value))
        if isinstance(value, dict):
            return self.mapping(value, parents)
        if isinstance(value, list):
            return [self.value(item, parents) for item in value]
        return self._record(value, parents)

    def _record(self, record: _Record, parents: tuple[int, ...]) -> object:
        """What a person would call the object's value."""
        if isinstance(record.content, dict):
            return self.value(record.content.get("_value_", record.content), parents)  # an enum has _value_
        if record.content is not None or not record.arguments:
            return record.name
        if record.name.endswith(".getattr") and isinstance(member := record.arguments[-1], str):
            return member[:_MAX_NAME].lower()  # some Pythons pickle an enum by name: STEPS is "steps"
        arguments = [self.value(argument, parents) for argument in record.arguments]
        if record.name.endswith("Path"):
            return self._path([part for part in arguments if isinstance(part, str)])
        if record.name.endswith((".set", ".frozenset")) and isinstance(arguments[0], list):
            return sorted(arguments[0], key=lambda item: item if isinstance(item, str) else "")
        # An enum member is called with its value, and a device with its type and number.
        return arguments[0] if len(arguments) == 1 or record.name == "torch.device" else record.name

    def _path(self, parts: list[str]) -> str:
        self._count(sum(map(len, parts)))  # the one place where shared text is copied
        return "/".join(parts).replace("//", "/")

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise BadFile(f"expands to more than {MAX_VALUES:,} values")
