"""Works out, from the training data, what the model is to do."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..configuration_memt5 import CLASSIFICATION, MULTIPLE_CHOICE, NLI
from ..data.columns import LAYOUTS, plain
from ..data.labels import is_nli
from ..data.reader import Reader
from ..epr.facts import SIDES
from ..epr.logic import LABELS
from .settings import GENERATION

MAX_LABELS = 100


@dataclass
class Task:
    """The fields of `MemT5Config` with these names."""

    task: str
    answers: list[str]
    columns: dict[str, str]
    label_map: dict[str, str]

    @property
    def inputs(self) -> tuple[str, ...]:
        return next(layout for layout in LAYOUTS if layout[0] in self.columns)


def survey(readers: Sequence[Sequence[Reader]], stated: str | None) -> tuple[Task, str]:
    """Read both splits once. Returns the task, and a digest by which a resumed run knows its data."""
    digest = hashlib.sha256()
    names: dict[str, str] = {}
    train, validation = readers
    first = train[0]
    for reader in [*train, *validation]:
        if reader.inputs != first.inputs:
            raise ValueError(f"{reader.name} has {' and '.join(reader.inputs)}, unlike {first.name}")
        for row in reader:
            digest.update(ascii((row.texts, row.label, row.explanations)).encode())
            if reader in train and len(names) <= MAX_LABELS and (name := reader.labels.name(row.label)):
                names.setdefault(name.casefold(), name)
    columns = {role: "+".join(first.columns.find(role, first.header)) for role in first.inputs}
    with first.blame():
        task, answers = _kind(sorted(names.values()), columns, stated)
    unusual = (first.columns.stated.keys() | first.columns.remembered.keys()) & {"label", "explanation"}
    columns |= {role: "+".join(first.columns.find(role, first.header)) for role in sorted(unusual)}
    return Task(task, answers, columns, first.labels.mapping), digest.hexdigest()


def _kind(names: list[str], columns: dict[str, Any], stated: str | None) -> tuple[str, list[str]]:
    possible = (
        [MULTIPLE_CHOICE] if "choices" in columns else [CLASSIFICATION, GENERATION] + [NLI] * (tuple(columns) == SIDES)
    )
    if stated is not None and stated not in possible:
        raise ValueError(
            f"--task must be {' or '.join(possible)} for rows with {' and '.join(columns)}; found {stated!r}"
        )
    if not names:
        raise ValueError("no row has a label")
    if "choices" in columns:
        return MULTIPLE_CHOICE, []
    if stated == GENERATION:
        if len(names) > 1:
            raise ValueError(
                f"--task generation takes one label for all rows; found {names[0]!r:.40}, {names[1]!r:.40}"
            )
        return CLASSIFICATION, names
    if stated == NLI or (stated is None and NLI in possible and is_nli(names)):
        return NLI, list(LABELS)
    like_nli = NLI in possible and (len(names) == 3 or plain(columns["premise"]) == "premise")
    if stated is None and like_nli and all(name.isdigit() for name in names):
        raise ValueError(
            f"the labels are bare numbers ({', '.join(names[:5])}), and data sets order them differently; state the "
            f"order, as in --labels {','.join(LABELS)}, or pass --task classification if they are not NLI labels"
        )
    if not 2 <= len(names) <= MAX_LABELS:
        found = f"only {names[0]!r} (-1 and - mean no label)" if len(names) < 2 else f"more, such as {names[0]!r:.40}"
        raise ValueError(f"expected 2 to {MAX_LABELS} labels, found {found}; check --columns label=NAME and --labels")
    return CLASSIFICATION, names
