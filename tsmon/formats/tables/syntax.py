"""From a table's lines to rows of named cells, with one reader for each syntax."""

from __future__ import annotations

import csv
import re
import unicodedata
from collections.abc import Mapping

from tsmon.formats.json_text import loads
from tsmon.formats.rows import MAX_DEPTH, BadFile
from tsmon.formats.tables.names import is_header

Cells = dict[str, float | str]  # an empty cell is left out

MAX_COLUMNS = 2_000
_MAX_CELL_LINES = 200
_DELIMITERS = ",\t;|"
_GAPS = frozenset(("", "NA", "N/A", "n/a", "#N/A", "None", "null", "NULL", "-"))
# A number as scripts print it: `tensor(0.5, device='cuda:0')`, `[0.001]`, `85.2%`, `12.3s`.
_WRAPPED = re.compile(r"(?:tensor|np\.float[0-9]+)\(([^,()]+)(?:, \w+=.*)?\)|\[([^,]+)\]|(.+?) ?[%s]")
_DECIMAL_COMMA = re.compile(
    r"[-+]?(?:[0-9]+|[0-9]{1,3}(?:[. \xa0\u202f][0-9]{3})+),[0-9]+(?:[eE][-+]?[0-9]+)?"
)
_COMMA_GROUPS = re.compile(r"[-+]?[1-9][0-9]{0,2}(?:[,' \xa0\u202f][0-9]{3})+(?:\.[0-9]+)?")
_POINT_GROUPS = re.compile(r"[-+]?[1-9][0-9]{0,2}(?:\.[0-9]{3})+")
_LONGEST_NUMBER = 100


class TooLarge(BadFile):
    """Past a limit, so that no more of the file is read."""


class Delimited:
    """CSV and TSV. The header may follow a title, and come again when a job is started again."""

    name = "csv"

    def __init__(self) -> None:
        self.header: list[str] = []
        self._delimiter = ","
        self._decimal_comma = False
        self._has_rows = False
        self._last_may_be_empty = True
        self._open: list[str] = []  # the lines so far of a row with a line break inside quotes

    def read(self, line: str) -> Cells | None:
        """None for a line that is no row. Raises BadFile."""
        if self.header and line.count('"') % 2 != bool(self._open):
            self._open.append(line)
            if len(self._open) <= _MAX_CELL_LINES:
                return None
            self._open = []
            raise BadFile(f"a quote has been open for {_MAX_CELL_LINES} lines")
        line, self._open = "\n".join((*self._open, line)), []
        texts = _split(line, self._delimiter)
        if not any(texts) or (self._has_rows and line.startswith("#")):
            return None
        cells = self._cells(texts)
        if float not in map(type, cells.values()) and self._takes_header(line):
            return None
        if not self.header:
            return None
        width = len(self.header)
        # Some writers leave out the empty cells that end a row. In any other short row, one may have moved.
        if any(texts[width:]) or (len(texts) < width and not self._last_may_be_empty):
            raise self._ragged(texts)
        if float not in map(type, cells.values()):
            return None
        is_sparse = len(texts) < width or not texts[width - 1]
        self._last_may_be_empty = is_sparse or (self._has_rows and self._last_may_be_empty)
        self._has_rows = True
        return cells

    def read_unfinished(self, line: str) -> Cells | None:
        """A last line that has no line end. Raises BadFile if it is plainly cut off."""
        if self._open or not self.header:
            return None
        texts = _split(line, self._delimiter)
        if len(texts) < len(self.header) or line.count('"') % 2:
            raise BadFile("cut off")
        if any(texts[len(self.header) :]):
            raise self._ragged(texts)
        return self._cells(texts)

    def _ragged(self, texts: list[str]) -> BadFile:
        return BadFile(f"the header has {len(self.header)} cells, and this row has {len(texts)}")

    def _takes_header(self, line: str) -> bool:
        delimiter = max(_DELIMITERS, key=line.count)
        names = _split(line.lstrip("#"), delimiter)
        while names and not names[-1]:
            names.pop()
        is_data = 2 * sum(name[:1].isdigit() for name in names) >= len(names)
        if is_data or not is_header(names) or (self._has_rows and set(names).isdisjoint(self.header)):
            return False
        if len(names) > MAX_COLUMNS:
            raise TooLarge(f"more than {MAX_COLUMNS:,} columns")
        names = _told_apart(names)
        has_changed = self._has_rows and names != self.header
        self.header, self._delimiter = names, delimiter
        if has_changed:
            raise BadFile("the header changes, and the rows below are read by the new one")
        return True

    def _cells(self, texts: list[str]) -> Cells:
        # `1,234` may be either kind of number, so the file's other numbers decide.
        with_comma = [text for text in texts if "," in text and _DECIMAL_COMMA.fullmatch(text)]
        if with_comma and (self._delimiter == ";" or not all(map(_COMMA_GROUPS.fullmatch, with_comma))):
            self._decimal_comma = True
        pairs = zip(self.header, map(_with_point, texts) if self._decimal_comma else texts, strict=False)
        return {name: _cell(text) for name, text in pairs if text not in _GAPS}


class JsonLines:
    """An object on each line. A cell inside another is named `outer/inner`."""

    name = "jsonl"
    header = ()

    def read(self, line: str) -> Cells | None:
        """Raises BadFile."""
        try:
            content = loads(line.encode())
        except BadFile:
            content = None
        if not isinstance(content, dict):
            raise BadFile("not a JSON object")
        cells = _flat(content)
        if len(cells) > MAX_COLUMNS:
            raise TooLarge(f"more than {MAX_COLUMNS:,} columns")
        return cells

    def read_unfinished(self, line: str) -> Cells | None:
        if not line.rstrip().endswith("}"):
            raise BadFile("cut off")
        return self.read(line)


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return [text.strip() for text in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error as error:
        raise BadFile(str(error)) from None


def _told_apart(names: list[str]) -> list[str]:
    """A second `loss` becomes `loss.1`, as in pandas."""
    seen: dict[str, int] = {}
    unique = []
    for name in names:
        seen[name] = seen.get(name, -1) + 1
        unique.append(f"{name}.{seen[name]}" if seen[name] and name else name)
    return unique


def _with_point(text: str) -> str:
    if _DECIMAL_COMMA.fullmatch(text.rstrip("% ")) or _POINT_GROUPS.fullmatch(text):
        return "".join(text.split()).replace(".", "").replace(",", ".")
    return text


def _cell(text: str) -> float | str:
    if "_" not in text:  # Python would read the date `2024_01_31` as a number
        try:
            return float(text)
        except ValueError:
            pass
    if len(text) > _LONGEST_NUMBER:
        return text
    if _COMMA_GROUPS.fullmatch(text):
        return float(re.sub("[^-0-9.]", "", text))
    wrapped = _WRAPPED.fullmatch(text)
    bare = unicodedata.normalize("NFKC", wrapped[wrapped.lastindex or 0] if wrapped else text)
    bare = bare.replace("\N{MINUS SIGN}", "-")
    return value if bare != text and isinstance(value := _cell(bare), float) else text


def _flat(content: Mapping[str, object], prefix: str = "", depth: int = 0) -> Cells:
    if depth > MAX_DEPTH:
        raise BadFile(f"a logged value is nested more than {MAX_DEPTH} deep")
    cells: Cells = {}
    for key, value in content.items():
        if isinstance(value, list) and len(value) == 1:  # as a scheduler gives its rate
            value = value[0]
        if isinstance(value, float):
            cells[prefix + key] = value
        elif isinstance(value, dict):
            cells |= _flat(value, f"{prefix}{key}/", depth + 1)
        elif isinstance(value, (int, str)) and value not in _GAPS:
            cells[prefix + key] = _cell(str(value))
    return cells
