"""A self-contained page of records, written as they arrive."""

from collections import Counter
from html import escape
from typing import Any, Self

from .markup import record_html
from .style import STYLE

_MAX_FILTERS = 100


def page_head(title: str, more_style: str = "") -> str:
    return f"""<!doctype html><html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title><style>{STYLE}{more_style}</style></head><body><main class="memt5">
"""


class Page:
    """A context manager. The first record's evidence is open, and several records get a filter by label."""

    def __init__(self, path: str) -> None:
        self.file = open(path, "w", encoding="utf-8", errors="replace")  # noqa: SIM115
        self.groups: dict[str, int] = {}
        self.counts: Counter[str] = Counter()
        self.rows = 0

    def __enter__(self) -> Self:
        self.file.write(page_head("memt5 explanations"))
        return self

    def add(self, record: Any) -> None:
        self.rows += 1
        label = record.get("label", "not explained")
        if label not in self.groups and len(self.groups) >= _MAX_FILTERS:
            label = "other answers"
        self.counts[label] += 1
        note = f"row {self.rows}" + (f" · id {record['id']}" if "id" in record else "")
        group = self.groups.setdefault(label, len(self.groups))
        self.file.write(record_html(record, note, group, expanded=self.rows == 1) + "\n")

    def __exit__(self, *_: object) -> None:
        with self.file:
            self.file.write(f"{self._filter() if self.rows > 1 else ''}</main></body></html>\n")

    def _filter(self) -> str:
        """The counts are known only now, so the style sheet moves this to the top."""
        options = [f'<label><input type="radio" name="label" checked> all ({self.rows})</label>']
        rules = []
        for label, group in sorted(self.groups.items()):
            button = f'<input type="radio" name="label" id="g{group}">'
            options.append(f"<label>{button} {escape(label)} ({self.counts[label]})</label>")
            rules.append(f"main:has(#g{group}:checked) article:not(.g{group}){{display:none}}")
        return f"<fieldset><legend>Show</legend>{''.join(options)}</fieldset><style>{''.join(rules)}</style>"
