"""From the label values in a file to the names of answers."""

import re
import string
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..epr.logic import LABELS
from .columns import plain
from .options import as_mapping

_NLI_NAMES = {
    **{label: label for label in LABELS},
    **dict.fromkeys(("entails", "entailed", "supports", "supported"), "entailment"),
    **dict.fromkeys(("notenoughinfo", "nei"), "neutral"),
    **dict.fromkeys(("contradicts", "contradictory", "refutes", "refuted"), "contradiction"),
}
_NO_LABEL = ("", "-", "-1")


def cell_text(value: Any) -> str:
    """A label or a spreadsheet cell as text. Whole numbers lose the ".0" that tables give them."""
    if value is None or value != value:
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


class Labels:
    """Applies the user's `--labels`, and then matches the result by name, ignoring case."""

    def __init__(self, stated: Any = None, remembered: Mapping[str, str] | None = None) -> None:
        mapping = as_mapping(remembered if stated is None else stated)
        self.mapping = {_key(value): str(name) for value, name in mapping.items()}

    def name(self, value: Any) -> str | None:
        """The mapped label, or None for a row that has no gold label."""
        text = cell_text(value).strip()
        return self.mapping.get(_key(text), None if _key(text) in _NO_LABEL else _whole(text))

    def resolve(self, value: Any, answers: Sequence[str]) -> str | None:
        """The member of a fixed label set that `value` stands for."""
        name = self.name(value)
        if name is None:
            return None
        name = _NLI_NAMES.get(plain(name), name) if tuple(answers) == LABELS else name
        for answer in answers:
            if answer.casefold() == name.casefold():
                return answer
        fix = f"--labels {','.join(answers)}, in the order of 0, 1, ..." if name.isdigit() else "--labels VALUE=NAME"
        raise ValueError(f"the label {name!r:.60} is none of {', '.join(answers)}; say what it means with {fix}")

    def choose(self, value: Any, choices: Sequence[str]) -> str | None:
        """The choice that `value` names, by its text or by its letter."""
        text = cell_text(value).strip()
        if text in choices and _key(text) not in self.mapping:
            return text
        name = self.name(value)
        if name is None:
            return None
        letters = dict(zip(string.ascii_lowercase, choices, strict=False))
        by_text = {choice.strip().casefold(): choice for choice in choices}
        known = {**by_text, **letters} if _key(text) in self.mapping else {**letters, **by_text}
        if name.casefold() in known:
            return known[name.casefold()]
        fix = "; say how choices are numbered with --labels 0=A,1=B,... or 1=A,2=B,..." if name.isdigit() else ""
        raise ValueError(f"the answer {name!r:.60} is none of the choices {list(choices)!r:.200}{fix}")


def is_nli(names: Iterable[str]) -> bool:
    """Whether a label set is NLI's. Two NLI labels settle it, so that a misspelt third is an error, not a class."""
    known = [_NLI_NAMES.get(plain(name)) for name in names]
    return all(known) or len(set(known) - {None}) >= 2


def _whole(text: str) -> str:
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def _key(text: str) -> str:
    return _whole(text).casefold()
