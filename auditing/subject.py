"""The system under audit, behind one interface."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from ..data.labels import Labels
from ..epr.logic import LABELS
from ..pipeline_memt5 import MemT5Pipeline

_CHUNK = 1024


class Pair(NamedTuple):
    premise: str
    hypothesis: str


class Case(NamedTuple):
    """A pair, and what the system made of it."""

    pair: Pair
    record: Mapping[str, Any]

    @property
    def label(self) -> str:
        return str(self.record["label"])

    @property
    def explanation(self) -> str:
        return str(self.record.get("explanation", ""))

    def shown(self) -> dict[str, str]:
        return {**self.pair._asdict(), "label": self.label, "explanation": self.explanation}


class Subject:
    """Asks a callable about each distinct pair. A pair that a pipeline refuses, such as one too long, is left out."""

    def __init__(self, system: Callable[..., Iterable[Any]]) -> None:
        self.system = system
        self.pipeline = system if isinstance(system, MemT5Pipeline) else None
        self.known: dict[Pair, Case] = {}

    def cases(
        self, pairs: Iterable[Pair], purpose: str, labels_only: bool = False, whole: bool = False
    ) -> dict[Pair, Case]:
        """With `labels_only`, a case may lack its explanation. Only with `whole` is the rest of a record kept."""
        wanted = dict.fromkeys(pairs)

        def kept(record: Mapping[str, Any]) -> Mapping[str, Any]:
            return record if whole else {key: record[key] for key in ("label", "explanation") if key in record}

        new = (pair for pair in tqdm(wanted, purpose, unit="pair", disable=None) if not self._has(pair, labels_only))
        while chunk := list(islice(new, _CHUNK)):
            answers = zip(chunk, self._ask(chunk, labels_only), strict=True)
            self.known |= {pair: Case(pair, kept(record)) for pair, record in answers if "error" not in record}
        return {pair: self.known[pair] for pair in wanted if pair in self.known}

    def _has(self, pair: Pair, labels_only: bool) -> bool:
        return pair in self.known and (labels_only or "explanation" in self.known[pair].record)

    def _ask(self, pairs: Sequence[Pair], labels_only: bool) -> list[Mapping[str, Any]]:
        rows = [pair._asdict() for pair in pairs]
        if self.pipeline is not None:
            return list(self.pipeline(rows, errors="record", labels_only=labels_only))
        answers = self.system(rows)
        records = [_record(answer) for answer in answers] if not isinstance(answers, Mapping | str) else []
        if len(records) != len(rows):
            raise ValueError(f"the system must return one result for each of a list of pairs; found {answers!r:.80}")
        return records


def _record(answer: Any) -> Mapping[str, Any]:
    if isinstance(answer, tuple | list) and len(answer) == 2:
        answer = {"label": answer[0], "explanation": answer[1]}
    if not isinstance(answer, Mapping) or not all(isinstance(answer.get(key), str) for key in ("label", "explanation")):
        raise ValueError(f"a result must be (label, explanation) as text, or a dict of those; found {answer!r:.80}")
    return {**answer, "label": Labels().resolve(answer["label"], LABELS)}
