"""Streams the records of text files and workbooks, as people save them."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TextIO

import chardet
import fsspec

from .columns import Columns
from .labels import cell_text
from .options import ReadOptions

# A record, or the reason why this one could not be read.
Record = dict[str, Any] | ValueError

_HEADER_WITHIN = 30
_SEPARATORS = ",;\t|"


@contextmanager
def open_text(path: str, encoding: str | None, candidates: Sequence[str]) -> Iterator[TextIO]:
    """Open a plain or compressed file. Bytes that do not decode become surrogates, which fail their own row only."""
    if encoding is None:
        with fsspec.open(path, compression="infer", expand=False) as file:
            head = b"".join(islice(file, 2000))
        found = chardet.detect(head, max_bytes=len(head) + 1, include_encodings=candidates, no_match_encoding="utf-8")
        encoding = found["encoding"]
    with fsspec.open(path, compression="infer", expand=False) as file:
        yield io.TextIOWrapper(file, encoding or "utf-8", errors="surrogateescape", newline="")


def read_json(path: str, options: ReadOptions) -> Iterator[Record]:
    """JSON Lines, streamed; or one JSON document that holds a list of objects."""
    if path == "-":
        yield from map(_json_record, filter(str.strip, sys.stdin))
        return
    with open_text(path, options.encoding, ("utf-8", "utf-8-sig", "utf-16")) as file:
        lines = filter(str.strip, file)
        head = list(islice(lines, 2))
        if not _is_document(path, head):
            yield from map(_json_record, chain(head, lines))
            return
        try:
            document = json.loads("".join(chain(head, lines)))
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"neither JSON nor JSON Lines (one object a line): {error}") from None
    if isinstance(document, dict):
        tables = [
            value for value in document.values() if value and isinstance(value, list) and isinstance(value[0], dict)
        ]
        document = tables[0] if len(tables) == 1 else [document]
    yield from map(_object, document if isinstance(document, list) else [document])


def _is_document(path: str, head: list[str]) -> bool:
    """People mix up .json and .jsonl, so the first two lines decide. Only if they are unclear does the name."""
    if not head or (len(head) == 2 and isinstance(_json_record(head[0]), dict)):
        return False
    return bool(re.match(r"\s*\[\s*\{", "".join(head)) or re.search(r"\.json(\.\w+)?$", path, re.IGNORECASE))


def _json_record(line: str) -> Record:
    try:
        return _object(json.loads(line.lstrip("\ufeff")))
    except (ValueError, RecursionError) as error:
        return ValueError(f"the line is not valid JSON: {getattr(error, 'msg', error)}")


def _object(value: Any) -> Record:
    return value if isinstance(value, dict) else ValueError(f"the line is not a JSON object; found {value!r:.40}")


def read_delimited(path: str, options: ReadOptions, columns: Columns) -> Iterator[Record]:
    # An oversized cell is its own row's error, not the file's.
    csv.field_size_limit(2**31 - 1)
    with open_text(path, options.encoding, ("utf-8", "utf-8-sig", "utf-16", "cp1252")) as file:
        head = list(islice(file, _HEADER_WITHIN))
        start = _header_index([re.split(f"[{_SEPARATORS}]", line.replace('"', "")) for line in head], columns)
        if start is None:
            return
        # The sniffer sees only the header's separators, and a comma for a table of one column.
        names = re.sub(f"[^{_SEPARATORS}]+", "x", re.sub('"[^"]*"', "x", head[start]))
        delimiter = csv.Sniffer().sniff(names if names != "x" else "x,x", _SEPARATORS).delimiter
        quoting: Any = csv.QUOTE_NONE if options.literal_quotes else csv.QUOTE_MINIMAL
        reader = csv.reader(
            chain(head[start:], file), delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
        )
        try:
            yield from _records(reader)
        except csv.Error as error:
            raise ValueError(
                f"a quotation mark at or before line {start + reader.line_num} is not closed properly ({error}); "
                "if quotation marks in this file are plain text, pass --literal-quotes"
            ) from None


def read_workbook(path: str, options: ReadOptions, columns: Columns) -> Iterator[Record]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with fsspec.open(path, compression="infer", expand=False) as file:
            book = CalamineWorkbook.from_filelike(file)
    except CalamineError as error:
        raise ValueError(f"not a readable workbook: {error}") from None
    if options.sheet is not None and options.sheet not in book.sheet_names:
        raise ValueError(f"no sheet {options.sheet!r} among {', '.join(book.sheet_names)}")

    def cells(name: str) -> Iterator[list[str]]:
        sheet = book.get_sheet_by_name(name)
        return ([cell_text(cell) for cell in row] for row in (sheet.iter_rows() if sheet.height else ()))

    heads = {
        name: list(islice(cells(name), _HEADER_WITHIN)) for name in book.sheet_names if options.sheet in (None, name)
    }
    tables = [name for name, head in heads.items() if any(map(columns.is_header, head))] or list(heads)[:1]
    if len(tables) > 1:
        raise ValueError(f"the sheets {', '.join(map(repr, tables))} all hold rows; choose one with --sheet")
    if (start := _header_index(heads[tables[0]], columns)) is not None:
        yield from _records(islice(cells(tables[0]), start, None))


def _header_index(head: Sequence[Sequence[str]], columns: Columns) -> int | None:
    """The first row that names the inputs. Failing that, the first of the widest, for the message about its columns."""
    widths = [sum(bool(cell.strip()) for cell in cells) for cells in head]
    named = [index for index, cells in enumerate(head) if columns.is_header(cells)]
    return (
        named[0]
        if named
        else next((index for index, width in enumerate(widths) if width >= min(max(widths), 2) > 0), None)
    )


def _records(rows: Iterable[Sequence[str]]) -> Iterator[Record]:
    rows = iter(rows)
    header = [name.strip() for name in next(rows)]
    # A trailing space keeps a repeated name apart from its twin, and both are still recognised.
    names = [name + " " * header[:index].count(name) for index, name in enumerate(header)]
    for cells in rows:
        filled = [cell.strip() for cell in cells]
        if not any(filled) or filled == header:
            continue
        if any(filled[len(names) :]):
            yield ValueError(
                f"there are more cells than the header has names: {len(cells)}. Quote text that holds the separator"
            )
        else:
            yield {
                name: cell for name, cell in zip(names, chain(cells, [""] * len(names)), strict=False) if name.strip()
            }
