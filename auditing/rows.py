"""Reads the pairs to audit, and the rows that the helpers learn from."""

from collections import Counter
from collections.abc import Collection, Iterator
from random import Random
from typing import Any, TypeVar

from ..data.options import ReadOptions
from ..data.pairs import text_hash, was_seen
from ..data.reader import Reader, Row
from ..epr.facts import SIDES
from ..epr.logic import LABELS
from ..epr.tokens import check_pair
from .helpers import MIN_ROWS, Lesson
from .subject import Pair, Subject

Item = TypeVar("Item")


def audited_pairs(data: Any, options: ReadOptions, subject: Subject, left_out: Counter[str]) -> tuple[str, list[Pair]]:
    """The source's name, and its distinct pairs. Labels and explanations are not read."""
    model = subject.pipeline and subject.pipeline.model
    reader = Reader(data, options, "test", SIDES, model and model.config, labelled=False)
    pairs: dict[Pair, None] = {}
    for row in reader:
        if not _is_readable(row):
            left_out["unreadable, blank or too long"] += 1
        elif model and was_seen(row.texts, model.seen_pairs.cpu()):
            left_out["seen in training"] += 1
        elif Pair(*row.texts) in pairs:
            left_out["repeated"] += 1
        else:
            pairs[Pair(*row.texts)] = None
    return reader.name, list(pairs)


def lessons(train: Any, options: ReadOptions, audited: Collection[Pair], limit: int) -> list[Lesson]:
    """Up to `limit` explanations in a fixed random order, none of them for an audited pair."""
    reader, barred = Reader(train, options, "train", SIDES), {text_hash(*pair) for pair in audited}

    def usable() -> Iterator[Lesson]:
        for row in reader:
            if _is_readable(row) and text_hash(*row.texts) not in barred and (label := reader.gold(row, list(LABELS))):
                yield from (Lesson(Pair(*row.texts), label, text) for text in row.explanations)

    found = sample(list(usable()), limit)
    if len(found) < MIN_ROWS:
        raise ValueError(
            f"{reader.name} has {len(found)} explanations for labelled pairs that are not audited; "
            f"the helpers need {MIN_ROWS} at least, and thousands to be any good"
        )
    return found


def sample(items: list[Item], limit: int | None) -> list[Item]:
    return Random(0).sample(items, min(limit or len(items), len(items)))


def _is_readable(row: Row) -> bool:
    try:
        check_pair(row.texts)
    except ValueError:
        return False
    return row.error is None
