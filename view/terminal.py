"""Records and reports as plain text."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..epr.facts import SIDES, deciding_fact
from .wording import decides


def record_text(record: Mapping[str, Any]) -> str:
    label = record["label"]
    texts = [f"{label} ({record['scores'][label]:.2f})", *filter(None, [record.get("explanation")])]
    texts += [f"for {other}: {text}" for other, text in record.get("alternatives", {}).items()]
    lines = [*map(_printable, texts), ""]
    if record["facts"]:
        deciding = deciding_fact(record)
        rows = [["", *SIDES, "fact", "score", ""]]
        for index, fact in enumerate(record["facts"]):
            phrases = [fact[side]["text"] if fact[side] else "-" for side in SIDES]
            score = f"{fact['scores'][fact['label']]:.2f}"
            mark = f"<- {decides(fact, label)}" if index == deciding else ""
            rows.append([str(index), *phrases, fact["label"], score, mark])
    else:
        rows = [[f"{score:.2f}", answer] for answer, score in record["scores"].items()]
    return "\n".join([*lines, *text_table(rows), *(f"warning: {text}" for text in record["warnings"])])


def report_text(report: Mapping[str, Any]) -> str:
    lines = [f"{report['data']}: {report['rows']:,} rows scored"]
    lines += [f"left out: {count:,} {reason}" for reason, count in report["left_out"].items()]
    rows = []
    for name, metric in report["metrics"].items():
        rows.append([name, f"{metric['score']:6.2f}", metric["settings"]])
        rows += [[f"{name}_{part}", f"{score:6.2f}", ""] for part, score in metric.get("parts", {}).items()]
    return "\n".join([*lines, *text_table(rows)])


def text_table(rows: Sequence[Sequence[str]]) -> list[str]:
    rows = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _printable(text: str) -> str:
    """Keep a user's line breaks and escape sequences from acting on the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
