"""What a user can say about a file, where its content does not say it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass
class ReadOptions:
    """
    Args:
        columns: The file's name for a role: `premise=claim,explanation=why1+why2`, or the same as a dict.
        labels: What label values mean: `yes=entailment,no=contradiction`, or names in the order of 0, 1, 2.
        encoding: A text file's encoding. By default UTF-8, UTF-16 or Windows-1252, whichever it is.
        sheet: The sheet of a workbook.
        literal_quotes: Quotation marks in a CSV or TSV file are text, as in SNLI's and GLUE's files.
    """

    columns: str | Mapping[str, Any] | None = None
    labels: str | Sequence[str] | Mapping[Any, str] | None = None
    encoding: str | None = None
    sheet: str | None = None
    literal_quotes: bool = False


def as_mapping(value: str | Sequence[str] | Mapping[Any, Any] | None) -> dict[str, Any]:
    """Read `a=b,c=d`. An item without a key is keyed by its position."""
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    items = value.split(",") if isinstance(value, str) and value else value or ()
    pairs = (item.split("=", 1) if "=" in item else (str(index), item) for index, item in enumerate(items))
    return {key.strip(): item.strip() for key, item in pairs}
