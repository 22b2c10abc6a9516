"""Recognises which column plays which role."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from .options import as_mapping

# Patterns for names in lower case, without spaces, hyphens or underscores.
_USUAL = {
    "premise": "premise|sent(ence)?[1a]|sent0|text[1a]|evidence",
    "hypothesis": "hypothesis|sent(ence)?[2b]|text[2b]|claim",
    "question": "question",
    "choices": r"choices|options|(choice|option)(\d+|[a-z])",
    "text": "text|sentence",
    "label": "label|goldlabel|answer|answerkey",
    "explanation": r"(abstractive)?explanations?\d*|(rationale|reason)s?\d*",
    "id": "id|pairid|idx|uid|guid",
}
_ALIASES = {"answer": "label", "explanations": "explanation"}
_MANY = ("choices", "explanation")
# The inputs that a row can have, in order of preference.
LAYOUTS = (("question", "choices"), ("premise", "hypothesis"), ("text",))


def plain(name: object) -> str:
    return re.sub(r"[\s_\-\ufeff]+", "", str(name)).casefold()


class Columns:
    """
    Args:
        stated: The user's `--columns`, which always wins.
        remembered: A checkpoint's columns, which count as usual names, and win a tie.
    """

    def __init__(self, stated: str | Mapping[str, Any] | None = None, remembered: Mapping[str, str] | None = None):
        self.stated = {_ALIASES.get(role, role): _names(names) for role, names in as_mapping(stated).items()}
        self.remembered = {role: _names(names) for role, names in (remembered or {}).items()}
        if unknown := sorted(set(self.stated) - set(_USUAL)):
            raise ValueError(f"--columns takes ROLE=NAME with the roles {', '.join(_USUAL)}; found {unknown[0]!r}")
        self.find = lru_cache(maxsize=1024)(self._find)

    def _find(self, role: str, header: tuple[str, ...]) -> list[str]:
        """The columns of `header` that play `role`. Raises if that is ambiguous."""
        found = self._matches(role, header)
        if len(found) > 1 and (role not in _MANY or len(set(found)) < len(found)):
            if role == "id":
                return found[:1]
            raise ValueError(
                f"the {role} could be in {' or '.join(map(repr, found))}; name one with --columns {role}=NAME"
                + (", after giving each column a name of its own" if len(set(map(plain, found))) < len(found) else "")
            )
        return found

    def _matches(self, role: str, header: Iterable[str]) -> list[str]:
        plains = [(name, plain(name)) for name in header]
        if role in self.stated:
            return [name for wanted in self.stated[role] for name, key in plains if key == wanted]
        taken = {name for names in self.stated.values() for name in names}
        free = [(name, key) for name, key in plains if key not in taken]
        remembered = [name for name, key in free if key in self.remembered.get(role, ())]
        if remembered and role not in _MANY:
            return remembered
        if role in ("premise", "hypothesis") and {"sent0", "sent1"} <= {key for _, key in free}:
            return [name for name, key in free if key == ("sent0" if role == "premise" else "sent1")]
        return [name for name, key in free if name in remembered or re.fullmatch(_USUAL[role], key)]

    def is_header(self, cells: Iterable[str]) -> bool:
        """Whether these cells name the inputs of some task, which a title or a note above a table does not."""
        cells = tuple(cells)
        return any(all(self._matches(role, cells) for role in layout) for layout in LAYOUTS)

    def layout(self, header: tuple[str, ...], wanted: tuple[str, ...] | None = None) -> tuple[str, ...]:
        """The inputs that `header` offers: `wanted` if given, or else the first of `LAYOUTS` that fits."""
        stated = [layout for layout in LAYOUTS if set(layout) & set(self.stated)]
        layouts = [wanted] if wanted else stated or LAYOUTS
        for layout in layouts:
            if all(self.find(role, header) for role in layout):
                return layout
        raise self.missing(max(layouts[::-1], key=lambda roles: self._closeness(roles, header)), header)

    def _closeness(self, roles: tuple[str, ...], header: tuple[str, ...]) -> tuple[int, bool]:
        return sum(bool(self.find(role, header)) for role in roles), "premise" in roles

    def missing(self, roles: Iterable[str], header: tuple[str, ...]) -> ValueError:
        absent = [role for role in roles if not self.find(role, header)]
        return ValueError(
            f"no column for the {' or the '.join(absent)} among {', '.join(map(repr, header)):.300}; "
            f"say which with --columns {','.join(f'{role}=NAME' for role in absent)}"
        )

    def explanations(self, row: Mapping[str, Any]) -> list[str]:
        """A row's explanations, from any number of columns or lists. Blank, null and NaN cells hold none."""
        cells = [row[name] for name in self.find("explanation", tuple(row))]
        texts = [text for cell in cells for text in (cell if isinstance(cell, list) else [cell])]
        return [text.strip() for text in texts if isinstance(text, str) and text.strip()]


def _names(names: str | Iterable[str]) -> list[str]:
    return [plain(name) for name in (names.split("+") if isinstance(names, str) else names)]
