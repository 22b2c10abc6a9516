"""Joins a reader's rows to a pipeline."""

from collections.abc import Iterable, Iterator
from itertools import tee
from typing import Any

from .reader import Row


def explain_rows(explain: Any, rows: Iterable[Row], **options: Any) -> Iterator[dict[str, Any]]:
    """Yield a record or an error for each row, in order and with the row's id.

    If the source fails part way, the rows before that point are still yielded.
    """
    failure: list[Exception] = []

    def until_failure() -> Iterator[Row]:
        try:
            yield from rows
        except (OSError, ValueError) as error:
            failure.append(error)

    originals, sent = tee(until_failure())
    roles = explain.processor.inputs
    records = explain((dict(zip(roles, row.texts, strict=False)) for row in sent), errors="record", **options)
    for row, record in zip(originals, records, strict=True):
        if "error" in record or row.error:
            record = {"error": row.error or record["error"], "row": row.number}
        if row.id is not None:
            record["id"] = row.id
        yield record
    if failure:
        raise failure[0]
