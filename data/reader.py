"""The one reader behind `train`, `evaluate` and `explain --input`."""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from .columns import Columns
from .files import Record
from .labels import Labels
from .options import ReadOptions
from .sources import describe, records

_ROWS_FOR_HEADER = 100


@dataclass
class Row:
    """`number` counts data rows from 1. `label` is the cell as found; `error` says why the row is unreadable."""

    number: int
    texts: tuple[Any, ...] = ()
    label: Any = None
    explanations: list[str] = field(default_factory=list)
    id: Any = None
    annotations: Any = None
    error: str | None = None

    def problem(self, processor: Any) -> str | None:
        """Why a model with this processor cannot take the row, if it cannot."""
        if self.error is None:
            try:
                processor.encode(self.texts)
            except ValueError as error:
                return str(error)
        return self.error


class Reader:
    """Streams a source, once, as rows of one schema.

    Args:
        split: The split to take from a source that has several.
        inputs: The roles of the inputs. By default, those that the source's columns suggest.
        remembered: A checkpoint's config, whose columns and label map apply unless `options` state others.
        labelled: Also read labels and explanations, and require a label column.
    """

    def __init__(
        self,
        source: Any,
        options: ReadOptions,
        split: str,
        inputs: tuple[str, ...] | None = None,
        remembered: Any = None,
        labelled: bool = True,
    ) -> None:
        self.name, self.labelled = describe(source), labelled
        self.columns = Columns(options.columns, remembered and remembered.columns)
        self.labels = Labels(options.labels, remembered and remembered.label_map)
        with self.blame():
            stream = records(source, split, options, self.columns)
            head = list(islice(stream, _ROWS_FOR_HEADER))
            self._records = chain(head, stream)
            self.header = tuple(dict.fromkeys(key for record in head if isinstance(record, dict) for key in record))
            if not self.header:
                raise ValueError(f"row 1: {head[0]}" if head and head[0] else "there are no rows")
            self.inputs = self.columns.layout(self.header, inputs)
            required = [role for role in self.columns.stated if role == "id" or (labelled and role == "explanation")]
            if not all(self.columns.find(role, self.header) for role in required + ["label"] * labelled):
                raise self.columns.missing(required + ["label"] * labelled, self.header)

    @contextmanager
    def blame(self, row: Row | None = None) -> Iterator[None]:
        """Put the source's name, and the row's number, on any `ValueError` raised inside."""
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{self.name}{f', row {row.number}' if row else ''}: {error}") from None

    def __iter__(self) -> Iterator[Row]:
        with self.blame():
            for number, record in enumerate(self._records, 1):
                yield self._row(number, record)

    def gold(self, row: Row, answers: list[str]) -> str | None:
        """The row's label as one of `answers`, or as one of its choices. None if it has no gold label."""
        with self.blame(row):
            if "choices" in self.inputs:
                return self.labels.choose(row.label, row.texts[1])
            return self.labels.resolve(row.label, answers)

    def _row(self, number: int, record: Record) -> Row:
        if isinstance(record, ValueError):
            return Row(number, error=str(record))
        header = tuple(record)

        def cell(role: str) -> Any:
            cells = [record[name] for name in self.columns.find(role, header)]
            return _choices(cells) if role == "choices" else next(iter(cells), None)

        row = Row(number, tuple(map(cell, self.inputs)), id=cell("id"))
        if self.labelled:
            row.label, row.explanations = cell("label"), self.columns.explanations(record)
            row.annotations = record.get("annotations")
        if re.search("[\udc80-\udcff]", f"{row.texts[0]}{row.texts[-1]}{''.join(row.explanations)}"):
            row.error = "some bytes are not in the file's encoding; save it as UTF-8, or state it with --encoding"
        return row


def _choices(cells: list[Any]) -> Any:
    """Choices from one column each, or from one cell that holds a list, also as text."""
    if len(cells) != 1:
        return [cell for cell in cells if cell not in (None, "")]
    [value] = cells
    if isinstance(value, str) and len(value) < 100_000:
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            value = ast.literal_eval(value.strip())
    return value.get("text", value) if isinstance(value, Mapping) else value
