"""The audit's two trained helpers: a reverse explainer and a judge. Both are ordinary runs of `finetune`."""

import hashlib
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from statistics import fmean
from typing import Any, NamedTuple

from huggingface_hub import cached_assets_path

from ..auto import pipeline
from ..data.words import words
from ..hub.provenance import RUN_FILE
from ..training.checkpoints import checkpoints, discard
from ..training.run import finetune
from .subject import Pair

logger = logging.getLogger(__name__)

TRAINING: dict[str, Any] = {
    "base": "google-t5/t5-small",
    "templates": 0,
    "num_train_epochs": 1,
    "per_device_train_batch_size": 64,
    "learning_rate": 2e-3,
}
MIN_ROWS, _MAX_HELD_OUT = 20, 500
# What the judge is shown of a row: whether the pair, and whether the explanation.
EXPLANATION, PAIR, BOTH = VIEWS = ("explanation", "pair", "both")


class Lesson(NamedTuple):
    pair: Pair
    label: str
    explanation: str


class ReverseExplainer:
    """Given a premise and an explanation, writes the hypothesis that it would explain."""

    def __init__(self, lessons: Sequence[Lesson], options: Mapping[str, Any]) -> None:
        train, held = _split(lessons)
        self.explain = _trained(
            "the reverse explainer", map(self._row, train), map(self._row, held), {**options, "task": "generation"}
        )
        written = self([(lesson.pair.premise, lesson.explanation) for lesson in held])
        exact = fmean(words(text) == words(it.pair.hypothesis) for text, it in zip(written, held, strict=True))
        self.report = {"exact_match": exact, "n": len(held), "training_rows": len(train)}

    @staticmethod
    def _row(lesson: Lesson) -> dict[str, str]:
        premise, hypothesis = lesson.pair
        return {"premise": premise, "hypothesis": lesson.explanation, "label": "hypothesis", "explanation": hypothesis}

    def __call__(self, cases: Sequence[tuple[str, str]]) -> list[str]:
        """A case that is too long gets a blank hypothesis."""
        records = self.explain((Pair(*case)._asdict() for case in cases), errors="record")
        return [record.get("explanation", "") for record in records]


class Judge:
    """Guesses the label from the explanation, from the pair, or from both."""

    def __init__(self, lessons: Sequence[Lesson], options: Mapping[str, Any]) -> None:
        train, held = _split(lessons)
        self.explain = _trained("the judge", self._rows(train), self._rows(held), {**options, "task": "classification"})
        accuracy = {
            view: fmean(guess == it.label for guess, it in zip(self(held, view), held, strict=True)) for view in VIEWS
        }
        self.report = {"accuracy": accuracy, "n": len(held), "training_rows": len(train)}

    @classmethod
    def _rows(cls, lessons: Sequence[Lesson]) -> Iterator[dict[str, str]]:
        views = Random(0).choices(VIEWS, (3, 1, 1), k=len(lessons))
        return ({"text": cls._text(it, view), "label": it.label} for it, view in zip(lessons, views, strict=True))

    @staticmethod
    def _text(lesson: Lesson, view: str) -> str:
        # This is how T5 saw NLI in its own training.
        pair = f"mnli hypothesis: {lesson.pair.hypothesis} premise: {lesson.pair.premise}"
        explanation = f"explanation: {lesson.explanation}"
        return {EXPLANATION: explanation, PAIR: pair, BOTH: f"{pair} {explanation}"}[view]

    def __call__(self, cases: Sequence[Lesson], view: str) -> list[str | None]:
        """The cases' own labels are not read."""
        rows = ({"text": self._text(case, view)} for case in cases)
        return [record.get("label") for record in self.explain(rows, labels_only=True, errors="record")]


def _split(lessons: Sequence[Lesson]) -> tuple[list[Lesson], list[Lesson]]:
    held = list(lessons[: min(_MAX_HELD_OUT, len(lessons) // 10)])
    premises = {lesson.pair.premise for lesson in held}
    return [lesson for lesson in lessons if lesson.pair.premise not in premises], held


def _trained(name: str, train: Iterator[Any], held: Iterator[Any], options: Mapping[str, Any]) -> Any:
    """Train once for each set of rows and options. A run that was interrupted is resumed."""
    rows, validation, options = list(train), list(held), TRAINING | dict(options)
    key = hashlib.sha256(json.dumps([rows, validation, options], sort_keys=True, default=str).encode()).hexdigest()
    folder = cached_assets_path("memt5", "audit", "helpers") / key[:24]
    if not (folder / RUN_FILE).exists():
        logger.info("Training %s on %s rows, once, in %s", name, f"{len(rows):,}", folder)
        finetune(rows, folder, validation, **options)
        for checkpoint in checkpoints(folder):
            discard(checkpoint)
    return pipeline(folder)
