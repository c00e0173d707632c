"""Tables of numbers in text, as people, NumPy, pandas and spreadsheets save them."""

import contextlib
import csv
import itertools
import re
import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import IO, NamedTuple

import numpy as np

from atlasasm.datafiles.numerals import exact_value, from_texts, parse_number, to_texts
from atlasasm.datafiles.request import Data, Request
from atlasasm.diagnostics import Location, SourceFile
from atlasasm.isa.types import Type
from atlasasm.runtime.arrays import DTYPES, Array, Shape, aligned_copy
from atlasasm.runtime.conversion import ConversionError, from_nearest
from atlasasm.runtime.refusals import ArgumentError, counted

_CHUNK = 1 << 16
_SAMPLED_LINES = 50

# A spreadsheet's #N/A and #DIV/0! are broken values, not comments.
_SKIPPED = re.compile(r"[\s,;|]*$|\s*#(?!N/A|[A-Z/0]+[!?])")
_STATED_DELIMITER = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_UNIT = re.compile(r"[(\[]\D.*[)\]]")  # such as (mm), under a heading
_QUOTED = re.compile(r'"[^"]*"')
# A cell that is meant as a value, well formed or not, so that a typo is never taken for a heading.
_VALUE = re.compile(
    r"[-+−($€£]*(?:[.,]?\d[^a-z]*(?:[a-z][^a-z]*)?|\d\w*\d)|#\S+|n/?a|null|none|true|false",
    re.IGNORECASE,
)


def _grouped(separator: str, point: str) -> re.Pattern[str]:
    groups = rf"[1-9]\d{{0,2}}(?:[{separator} \xa0\u202f'’]\d{{3}})+"
    return re.compile(rf"[-+−]?(?:{groups}|\d*)(?:[{point}]\d*)?(?:[eE][-+]?\d+)?")


_WITH_POINT = _grouped(",", ".")
_WITH_COMMA = _grouped(".", ",")
_GROUP_MARKS = re.compile(r"(?<=\d)[ \xa0\u202f'’](?=\d)")


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(source: SourceFile, request: Request, key: str | None) -> Data:
    """The whole table, or for a buffer of one dimension the column that has its name."""
    table = _Table(source, key or request.name)
    columns = table.choose_columns(request, key)
    nearest = table.load_quickly(request.element_type)
    height = len(table.rows) if nearest is None else len(nearest)
    shape: Shape = (height, len(columns))
    if request.rank != 2 and (1 in shape or not height):
        shape = (height * len(columns),)
    if request.rank == 1 and len(shape) == 2:
        hint = f"choose a column, counted from 1, as {request.name}={source.name}:1"
        if len(columns) == 2 and "," in source.text:
            hint += "; if its commas mark decimals, make sep=; its first line"
        raise ArgumentError(
            f"{source.name} has {counted(height, 'row')} of {len(columns)} columns, "
            f"but {request.name} has one dimension",
            hint=hint,
        )
    request.reserve(shape)
    try:
        array = table.convert(nearest, columns, request.element_type)
    except ConversionError as error:
        row, column = divmod(error.position, len(columns))
        at = table.locate(table.rows[row], columns[column])
        raise ArgumentError(request.describe(error, shape), at=at, hint=request.type_hint) from None
    return Data(array.reshape(shape), flat=request.rank != 2 or not height)


class _Table:
    """Titles and a row of headings may stand above the values, and comments anywhere."""

    def __init__(self, source: SourceFile, wanted: str) -> None:
        self._source = source
        self._lines = source.text.split("\n")
        stated = _STATED_DELIMITER.fullmatch(self._lines[0])
        self._delimiter = stated[1] if stated else _guess_delimiter(self._lines)
        self._headings, self._first = self._find_start(1 if stated else 0, wanted.casefold())
        self._width = len(self._first.cells if self._first else self._headings)
        if len(self._headings) > self._width and self._delimiter:
            self._width = len(self._headings)
        elif len(self._headings) != self._width:
            self._headings = []

    def _find_start(self, start: int, wanted: str) -> tuple[list[str], _Row | None]:
        """The headings, and the first row of values."""
        heading, named = None, False
        for row in self._read_rows(start):
            if heading is None and row.cells[:2] == ["", "0"]:
                is_values = False  # pandas numbers its columns
            elif named and len(row.cells) == 1:
                is_values = not _UNIT.fullmatch(row.cells[0])
            elif named or self._delimiter:
                is_values = any(map(_is_value, row.cells))
            else:
                # Blanks cut a title into cells too, and one of its words may be a number.
                is_values = _is_value(row.cells[0]) or self._is_labelled(row)
                if is_values and heading and any(map(_is_value, heading.cells)):
                    return [], heading  # with no heading under it, it is a damaged row
            if is_values:
                return heading.cells if heading else [], row
            if not named:
                heading, named = row, wanted in map(str.casefold, row.cells)
        if heading and not named:
            raise ArgumentError("this file holds no numbers", at=self.locate(heading, 0))
        return heading.cells if heading else [], None

    def _is_labelled(self, row: _Row) -> bool:
        """Whether a row that starts with a word is laid out like the last one, so is no title."""
        last = next(itertools.filterfalse(_SKIPPED.match, reversed(self._lines))).split()
        return len(last) == len(row.cells) and any(map(_is_value, row.cells))

    def _read_rows(self, start: int) -> Iterator[_Row]:
        """The rows from the line of that index on, without their empty cells at the end."""
        lines = ("" if _SKIPPED.match(line) else line for line in self._lines[start:])
        if self._delimiter is None:
            lines = (" ".join(line.split()) for line in lines)
        reader = csv.reader(
            (f"{line}\n" for line in lines), delimiter=self._delimiter or " ", skipinitialspace=True
        )
        line = start + 1
        try:
            for raw in reader:
                cells = [cell.strip() for cell in raw]
                while len(cells) > 1 and not cells[-1]:
                    cells.pop()
                if any(cells) or len(raw) == 1:
                    yield _Row(line, cells)
                line = start + reader.line_num + 1
        except csv.Error as error:
            at = Location(self._source, line)
            raise ArgumentError(f"this row cannot be read: {error}", at=at) from None

    @cached_property
    def rows(self) -> list[_Row]:
        """The rows of values, which are slow to make, so only when they are needed."""
        if self._first is None:
            return []
        rows = list(self._read_rows(self._first.line - 1))
        for row in rows:
            if len(row.cells) < self._width and self._headings:
                row.cells.extend([""] * (self._width - len(row.cells)))
            elif len(row.cells) != self._width:
                raise ArgumentError(
                    f"this row has {counted(len(row.cells), 'value')}, "
                    f"but the table has {counted(self._width, 'column')}",
                    at=self.locate(row, min(self._width, len(row.cells) - 1)),
                )
        return rows

    def choose_columns(self, request: Request, key: str | None) -> list[int]:
        # pandas and R put each row's label in a first column that has no heading.
        labels = len(self._headings) > 1 and not self._headings[0]
        columns = list(range(labels, self._width))
        file, named = self._source.name, [heading for heading in self._headings if heading]
        if key is not None and key not in named and key.isdecimal():
            if not 1 <= float(key) <= self._width:
                raise ArgumentError(f"{file} has no column {key}: it has {self._width}")
            return [int(key) - 1]
        if key is not None and not named:
            raise ArgumentError(f"{file} has no headings", hint="give the column's number, from 1")
        if key is not None or (request.rank == 1 and len(columns) > 1 and named):
            return [self._headings.index(request.choose(file, "column", named, key))]
        return columns

    def load_quickly(self, type_: Type) -> Array | None:
        """A table of nothing but plain numbers, as integers of the type or as f64."""
        if self._first is None:
            return None
        dtype = np.float64 if type_.is_float else DTYPES[type_]
        # NumPy warns where it has doubts, and then the careful reader takes over.
        with contextlib.suppress(ValueError, Warning), warnings.catch_warnings(action="error"):
            lines = self._lines[self._first.line - 1 :]
            table = np.loadtxt(lines, dtype, comments=None, delimiter=self._delimiter, ndmin=2)
            if table.shape[1] == self._width:
                return table
        return None

    def convert(self, nearest: Array | None, columns: list[int], type_: Type) -> Array:
        """These columns, flat. `nearest` is the result of `load_quickly`."""
        if nearest is None:
            cells = [row.cells[column] for row in self.rows for column in columns]
            return from_texts(_plain_numbers(cells, self._delimiter == ";"), type_)
        values = (nearest if len(columns) == self._width else nearest[:, columns]).reshape(-1)
        if not type_.is_float:
            return aligned_copy(values)

        def exact(position: int) -> object:
            row, column = divmod(position, len(columns))
            return exact_value(self._plain_lines[row].split(self._delimiter)[columns[column]])

        return from_nearest(values, type_, exact)

    @cached_property
    def _plain_lines(self) -> list[str]:
        assert self._first is not None
        return list(filter(str.strip, self._lines[self._first.line - 1 :]))

    def locate(self, row: _Row, column: int) -> Location:
        line, start, end = self._lines[row.line - 1], 0, 0
        for cell in row.cells[: column + 1]:
            start = max(line.find(cell, end + bool(end)), end)
            end = start + len(cell)
        return Location(self._source, row.line, start + 1, max(end - start, 1))


def _is_value(cell: str) -> bool:
    return parse_number(cell) is not None or _VALUE.fullmatch(cell) is not None


def _guess_delimiter(lines: list[str]) -> str | None:
    """The one that the last lines hold, since titles stand first. None means blanks."""
    kept = itertools.filterfalse(_SKIPPED.match, reversed(lines))
    sample = [_QUOTED.sub("q", line).strip() for line in itertools.islice(kept, _SAMPLED_LINES)]
    for delimiter in "\t;|,":
        holding = [delimiter in line for line in sample]
        if holding and (holding[0] or 2 * sum(holding) > len(holding)):
            return delimiter
    return None


def _plain_numbers(cells: list[str], semicolons: bool) -> list[str]:
    """The cells without decimal commas and thousands separators, where the file settles which."""
    joined = "\n".join(cells)
    if "," not in joined and not _GROUP_MARKS.search(joined):
        return cells
    style = next(filter(None, map(_only_style, cells)), None)
    if style is None and (semicolons or "," not in joined):
        style = _WITH_COMMA if "," in joined else _WITH_POINT
    marks = str.maketrans(",", ".", ".") if style is _WITH_COMMA else str.maketrans("", "", ",")
    plain = []
    for position, cell in enumerate(cells):
        if style and style.fullmatch(cell):
            cell = _GROUP_MARKS.sub("", cell).translate(marks)
        elif style and _only_style(cell):
            raise ConversionError(f"is {cell}, but other cells have another decimal mark", position)
        elif "," in cell and _WITH_POINT.fullmatch(cell):
            doubt = "whose comma may mark decimals or thousands: save the file without it"
            raise ConversionError(f"is {cell}, {doubt}", position)
        plain.append(cell)
    return plain


def _only_style(cell: str) -> re.Pattern[str] | None:
    """The way of writing numbers that a cell proves: `1,5` and `1.5` do, but not `1,500`."""
    styles = [style for style in (_WITH_POINT, _WITH_COMMA) if style.fullmatch(cell)]
    return styles[0] if len(styles) == 1 else None


def write_table(stream: IO[bytes], array: Array, delimiter: str) -> None:
    """A row for each run along the last dimension; an array of one dimension is a column."""
    if not array.size:
        return
    width = array.shape[-1] if array.ndim > 1 else 1
    rows = array.reshape(-1, width)
    step = max(_CHUNK // width, 1)
    for start in range(0, len(rows), step):
        texts = iter(to_texts(rows[start : start + step]))
        lines = map(delimiter.join, zip(*[texts] * width, strict=True))
        stream.write(("\n".join(lines) + "\n").encode())
