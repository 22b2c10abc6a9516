"""Opens whatever a user names as data: a file, a Hub data set, `esnli`, or rows in memory."""

import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import datasets

from .columns import Columns
from .files import Record, read_delimited, read_json, read_workbook
from .options import ReadOptions

ESNLI_URL = "https://raw.githubusercontent.com/OanaMariaCamburu/e-SNLI/master/dataset"
_ESNLI_FILES = {"train": ("train_1", "train_2"), "validation": ("dev",), "test": ("test",)}
_COMPRESSED = r"\.(gz|bz2|xz|zip|zst)$"
_FORMATS = {
    "json": (".jsonl", ".ndjson", ".json"),
    "delimited": (".csv", ".tsv", ".txt", ".tab"),
    "workbook": (".xlsx", ".xlsm", ".xls", ".ods"),
    "parquet": (".parquet",),
}


def describe(source: Any) -> str:
    """A name for messages and cards, without the folders that lead to a file."""
    if not isinstance(source, str | os.PathLike):
        return "rows given in Python"
    return Path(source).name if os.path.exists(source) else os.fspath(source)


def records(source: Any, split: str, options: ReadOptions, columns: Columns) -> Iterator[Record]:
    """Stream the records of `source`. `split` is used where the source has splits and does not name one."""
    if isinstance(source, datasets.DatasetDict | datasets.IterableDatasetDict):
        if split not in source:
            raise ValueError(f"no split {split!r} among {', '.join(map(str, source))}; pass one split")
        source = source[split]
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        if os.path.isdir(name):
            yield from records(datasets.load_from_disk(name), split, options, columns)
        elif name == "-" or os.path.exists(name) or _format(name):
            yield from _file(name, options, columns)
        else:
            yield from _named(name, split, options, columns)
    elif isinstance(source, datasets.Dataset | datasets.IterableDataset):
        yield from _dataset(source)
    elif hasattr(source, "to_dict"):
        yield from source.to_dict("records")
    elif isinstance(source, Iterable) and not isinstance(source, Mapping):
        for row in source:
            yield dict(row) if isinstance(row, Mapping) else ValueError(f"expected a dict, found {row!r:.40}")
    else:
        raise ValueError(f"expected a path, a Hub id, a Dataset or a list of dicts; found {type(source).__name__}")


def _format(name: str) -> str | None:
    suffix = Path(re.sub(_COMPRESSED, "", name.lower())).suffix
    return next((kind for kind, suffixes in _FORMATS.items() if suffix in suffixes), None)


def _file(path: str, options: ReadOptions, columns: Columns) -> Iterator[Record]:
    if path != "-" and not os.path.exists(path):
        raise FileNotFoundError(f"no such file: {path}")
    try:
        match "json" if path == "-" else _format(path):
            case "json":
                yield from read_json(path, options)
            case "delimited":
                yield from read_delimited(path, options, columns)
            case "workbook":
                yield from read_workbook(path, options, columns)
            case "parquet":
                yield from _dataset(datasets.IterableDataset.from_parquet(path, batch_size=1000))
            case _:
                suffixes = " ".join(suffix for group in _FORMATS.values() for suffix in group)
                raise ValueError(f"the name does not tell the format; end it with one of {suffixes}")
    except (EOFError, LookupError, OSError, UnicodeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"cannot be read: {error}") from None


def _named(name: str, split: str, options: ReadOptions, columns: Columns) -> Iterator[Record]:
    """`esnli`, or a Hub id as `owner/name[:config][:split]`."""
    repository, *details = name.split(":")
    split = details.pop() if details else split
    if repository == "esnli":
        if split not in _ESNLI_FILES:
            raise ValueError(f"no split {split!r} among {', '.join(_ESNLI_FILES)}")
        base = os.environ.get("MEMT5_ESNLI_URL", ESNLI_URL)
        for path in datasets.DownloadManager().download([f"{base}/esnli_{part}.csv" for part in _ESNLI_FILES[split]]):
            yield from read_delimited(path, options, columns)
    elif not re.fullmatch(r"[\w][\w.-]*/[\w.-]+", repository):
        raise FileNotFoundError(f"no such file: {name} (a Hub data set is named owner/name)")
    else:
        try:
            loaded = datasets.load_dataset(repository, *details[:1], split=split)
        except (OSError, RuntimeError) as error:
            raise FileNotFoundError(f"{name} is not a file, and did not load as a Hub data set: {error}") from None
        yield from _dataset(loaded)


def _dataset(rows: Any) -> Iterator[Record]:
    """Yield the rows with each `ClassLabel` as its name."""
    names = {key: kind.names for key, kind in (rows.features or {}).items() if isinstance(kind, datasets.ClassLabel)}
    for row in rows.with_format(None):
        yield row | {key: names[key][row[key]] for key in names if row[key] is not None and row[key] >= 0}
