"""Runs all the tests on one system."""

import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..auto import pipeline
from ..data.options import ReadOptions
from ..epr.logic import LABELS
from ..modeling_memt5 import MemT5ForConditionalGeneration
from .counterfactual import counterfactual
from .erasure import erasure
from .helpers import Judge, ReverseExplainer
from .inconsistency import inconsistency
from .rates import skipped
from .reconstruction import reconstruction
from .rows import audited_pairs, lessons, sample
from .simulatability import simulatability
from .subject import Subject
from .wordnet import NEEDS, find_wordnet

_NEEDS_ROWS = "--train FILE, with labels and explanations for other pairs, to train"


def audit(
    data: Any,
    model: Any = None,
    train: Any = None,
    max_pairs: int | None = None,
    train_rows: int = 30_000,
    training: Mapping[str, Any] | None = None,
    wordnet: str | os.PathLike[str] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Test a system's explanations for consistency and faithfulness.

    Args:
        data: The pairs: a file, a Hub id, `"esnli"`, a `Dataset` or a list of dicts.
        model: Whatever `memt5.pipeline` takes, or a pipeline, or any callable. That gets a list of dicts with
            `premise` and `hypothesis`, and returns for each either `(label, explanation)` or a dict of those.
        train: Rows with labels and explanations, from which the reverse explainer and the judge learn.
        max_pairs: Audit a fixed random sample of this size.
        train_rows: The most explanations that they learn from.
        training: Options of `finetune` for them.
        wordnet: WordNet's database folder.
        options: Any of `ReadOptions`, for both sources.

    Returns:
        `data`, `rows`, `left_out`, and five sections. Each has `rate`, `n` and `interval`, or else `skipped`.
    """
    for name, value in {"max_pairs": max_pairs, "train_rows": train_rows}.items():
        if value is not None and value < 1:
            raise ValueError(f"{name} must be at least 1; found {value}")
    words, read_options = find_wordnet(wordnet), ReadOptions(**options)
    subject = Subject(
        model if callable(model) and not isinstance(model, MemT5ForConditionalGeneration) else pipeline(model)
    )
    if subject.pipeline and not _does_nli(subject.pipeline.model.config):
        raise ValueError("the audit is for NLI: the model must read a hypothesis, and give NLI's labels")
    left_out: Counter[str] = Counter()
    name, pairs = audited_pairs(data, read_options, subject, left_out)
    taught = None if train is None else lessons(train, read_options, pairs, train_rows)
    chosen = sample(pairs, max_pairs)
    cases = list(subject.cases(chosen, "Explaining", whole=True).values())
    left_out += {"unreadable, blank or too long": len(chosen) - len(cases)}
    if not cases:
        raise ValueError(f"{name} has no pair to audit: {', '.join(f'{n:,} {why}' for why, n in left_out.items())}")

    report = {
        "data": name,
        "rows": len(cases),
        "left_out": dict(left_out),
        "inconsistency": skipped(f"{_NEEDS_ROWS} a reverse explainer"),
        "counterfactual": counterfactual(subject, cases, words) if words else skipped(NEEDS),
        "reconstruction": reconstruction(subject, cases, words) if words else skipped(NEEDS),
        "erasure": erasure(subject, cases),
        "simulatability": skipped(f"{_NEEDS_ROWS} a judge"),
    }
    if taught is not None:
        reverse = ReverseExplainer(taught, training or {})
        report["inconsistency"] = inconsistency(subject, cases, reverse, words) | {"reverse_explainer": reverse.report}
        judge = Judge(taught, training or {})
        report["simulatability"] = simulatability(cases, judge) | {"judge": judge.report}
    return report


def _does_nli(config: Any) -> bool:
    return sorted(config.answers) == sorted(LABELS) and "hypothesis" in (*config.columns, *config.columns.values())
