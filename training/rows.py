"""Chooses the rows to train and validate on, and counts what it leaves out."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset, Features, List, Value
from datasets.arrow_writer import ArrowWriter

from ..data.pairs import text_hash
from ..data.reader import Reader
from ..data.words import content_words, flatten
from ..processing_memt5 import MemT5Processor

VALIDATION_SHARE, MAX_VALIDATION_ROWS = 0.1, 1000
JUNK_REPEATS = 5


@dataclass
class Tally:
    """What became of one split's rows. `left_out` maps each reason to its count and its first example."""

    rows: int = 0
    explanations: int = 0
    left_out: dict[str, dict[str, Any]] = field(default_factory=dict)

    def note(self, reason: str, example: str, count: int = 1) -> None:
        if count:
            self.left_out.setdefault(reason, {"count": 0, "example": example})["count"] += count

    def counts(self) -> dict[str, Any]:
        """The figures alone, which may be published: the examples quote the data."""
        left_out = {reason: entry["count"] for reason, entry in self.left_out.items()}
        return {"rows": self.rows, "explanations": self.explanations, "left_out": left_out}

    def __str__(self) -> str:
        lines = [f"{self.rows:,} rows kept, with {self.explanations:,} explanations"]
        lines += [
            f"  left out {it['count']:,} {reason} (first: {it['example']})" for reason, it in self.left_out.items()
        ]
        return "\n".join(lines)


def write_dataset(file: Path, features: Features, rows: Iterable[dict[str, Any]]) -> Dataset:
    """Stream rows into a memory-mapped `Dataset`. The file appears only once it is whole."""
    with ArrowWriter(features=features, path=f"{file}.part", writer_batch_size=1000) as writer:
        for row in rows:
            writer.write(row)
        writer.finalize()
    return Dataset.from_file(str(Path(f"{file}.part").replace(file)))


class RowChooser:
    """
    Args:
        seen_pairs: The hashes of the pairs that the starting model was trained on. They cannot validate it.
    """

    def __init__(self, processor: MemT5Processor, seen_pairs: np.ndarray, folder: Path, seed: int) -> None:
        self.processor, self.seen_pairs, self.folder, self.seed = processor, seen_pairs, folder, seed
        inputs = {role: List(Value("string")) if role == "choices" else Value("string") for role in processor.inputs}
        hashes = {name: Value("int64") for name in ("pair", "group")}
        self.features = Features({**inputs, "label": Value("string"), "explanations": List(Value("string")), **hashes})
        self.tallies = {"train": Tally(), "validation": Tally()}

    def choose(self, train: Sequence[Reader], validation: Sequence[Reader]) -> dict[str, Dataset]:
        """Return both splits, shuffled, with the inputs, `label`, `explanations` and the hash `pair`."""
        rows = self._write("train-read", self._usable(train, self.tallies["train"]))
        if not len(rows):
            raise ValueError(f"no row can be trained on: {self.tallies['train']}")
        if validation:
            held = self._write("validation-read", self._usable(validation, self.tallies["validation"]))
            trained_on = np.isin(_column(held, "pair"), np.concatenate([self.seen_pairs, _column(rows, "pair")]))
            reason = "rows that the model trains or was trained on"
            self.tallies["validation"].note(reason, validation[0].name, int(trained_on.sum()))
            splits = {"train": rows, "validation": held.select(np.flatnonzero(~trained_on), keep_in_memory=True)}
        else:
            held = self._hold_out(rows)
            masks = {"train": ~held, "validation": held}
            splits = {name: rows.select(np.flatnonzero(mask), keep_in_memory=True) for name, mask in masks.items()}
        junk = self._junk(splits.values())
        return {
            name: self._write(
                name, self._without(junk, split.shuffle(self.seed, keep_in_memory=True), self.tallies[name])
            )
            for name, split in splits.items()
        }

    def _write(self, name: str, rows: Iterable[dict[str, Any]]) -> Dataset:
        return write_dataset(self.folder / f"{name}.arrow", self.features, rows)

    def _usable(self, readers: Sequence[Reader], tally: Tally) -> Iterator[dict[str, Any]]:
        for reader in readers:
            for row in reader:
                where = f"{reader.name}, row {row.number}"
                if problem := row.problem(self.processor):
                    tally.note(f"rows where {_reason(problem)}", where)
                    continue
                if (label := reader.gold(row, self.processor.answers)) is None:
                    tally.note("rows with no gold label", where)
                    continue
                explanations = []
                for explanation in row.explanations:
                    try:
                        self.processor.supervise(row.texts, explanation, label)
                        explanations.append(explanation)
                    except ValueError as error:
                        tally.note(f"explanations where {_reason(str(error))}", where)
                hashes = {"pair": text_hash(*row.texts), "group": text_hash(row.texts[0])}
                inputs = dict(zip(reader.inputs, row.texts, strict=True))
                yield {**inputs, "label": label, "explanations": explanations, **hashes}

    def _hold_out(self, rows: Dataset) -> np.ndarray:
        """Mark whole groups (one premise or question each), taking rows with and without explanations in proportion."""
        _, group, sizes = np.unique(_column(rows, "group"), return_inverse=True, return_counts=True)
        explained = np.fromiter((bool(row["explanations"]) for row in rows.select_columns("explanations")), bool)
        has_explanation = np.bincount(group, explained) > 0
        unseen = np.bincount(group, np.isin(_column(rows, "pair"), self.seen_pairs)) == 0
        order = np.random.default_rng(self.seed).permutation(len(sizes))
        chosen: list[int] = []
        for kind in (has_explanation, ~has_explanation):
            budget = min(MAX_VALIDATION_ROWS, VALIDATION_SHARE * sizes[kind].sum())
            eligible = order[(kind & unseen & (sizes <= 2 * budget))[order]]
            chosen.extend(eligible[np.cumsum(sizes[eligible]) - sizes[eligible] < budget])
        return np.isin(group, chosen)

    def _junk(self, splits: Iterable[Dataset]) -> set[int]:
        """Hash the explanations that recur in many groups, and mostly share no content word with their rows."""

        def uses() -> Iterator[tuple[int, int, bool]]:
            for split in splits:
                for row in split:
                    own = content_words(flatten(row[role] for role in self.processor.inputs))
                    for text in row["explanations"]:
                        yield text_hash(text), row["group"], bool(own & content_words(text))

        table = np.unique(np.fromiter(uses(), np.dtype((np.int64, 3))), axis=0)
        texts, index, counts = np.unique(table[:, 0], return_inverse=True, return_counts=True)
        return set(texts[(counts >= JUNK_REPEATS) & (np.bincount(index, table[:, 2]) < counts / 2)].tolist())

    @staticmethod
    def _without(junk: set[int], rows: Dataset, tally: Tally) -> Iterator[dict[str, Any]]:
        dropped: Counter[str] = Counter()
        for row in rows:
            kept = [text for text in row["explanations"] if text_hash(text) not in junk]
            dropped.update(text for text in row["explanations"] if text not in kept)
            tally.rows += 1
            tally.explanations += len(kept)
            yield row | {"explanations": kept}
        for text, count in dropped.most_common():
            tally.note("junk explanations, repeated across unrelated rows", repr(text[:80]), count)


def _column(rows: Dataset, name: str) -> np.ndarray:
    return np.asarray(rows.data.column(name))


def _reason(message: str) -> str:
    """The message without the particulars of its row."""
    return re.split("[,;] found|:", re.sub(r"has [\d,]+ \w+; the limit is.*", "is too long", message))[0]
