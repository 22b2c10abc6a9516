"""One record as HTML. Every text from a user or a model is escaped, and nothing needs a script."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from ..epr.facts import SIDES, deciding_fact
from .wording import decides

# With the style of the underline, these tell the labels apart without colour.
_SIGNS = {"entailment": "✓", "neutral": "?", "contradiction": "✗"}


def record_html(record: Any, note: str = "", group: int = 0, expanded: bool = True) -> str:
    """`note` follows the label; `group` is the page's number for that label, for its filter."""
    if "error" in record:
        body = f"<h2>Not explained <small>{escape(note)}</small></h2><p>{escape(record['error'])}</p>"
        return f'<article class="g{group}">{body}</article>'
    label, facts, deciding = record["label"], record["facts"], deciding_fact(record)
    caption = " · ".join(filter(None, [f"{record['scores'][label]:.2f}", f"decided by {record['decided_by']}", note]))
    texts = "".join(
        f"<dt>{role.capitalize()}</dt><dd>{_marked(text, role, facts, deciding)}</dd>"
        for role, text in record.inputs.items()
    )
    if "explanation" in record:
        texts += f'<dt>Explanation</dt><dd class="explanation">{escape(record["explanation"])}</dd>'
    for other, text in record.get("alternatives", {}).items():
        texts += f"<dt>If it were {escape(other)}</dt><dd>{escape(text)}</dd>"
    warnings = "".join(f"<p><b>Warning:</b> {escape(text)}</p>" for text in record["warnings"])
    evidence = _facts(facts, deciding, label) if facts else _ranking(record["scores"])
    return (
        f'<article class="g{group}"><h2>{badge(label)} <small>{escape(caption)}</small></h2><dl>{texts}</dl>'
        f"{warnings}"
        f"<details{' open' * expanded}><summary>Evidence</summary>{evidence}"
        f"{_heat_map(record.word_attention, facts)}{_templates(record.get('templates', ()))}</details></article>"
    )


def badge(label: str) -> str:
    if label in _SIGNS:
        return f'<mark class="{label}">{_SIGNS[label]}&nbsp;{label}</mark>'
    return f"<mark>{escape(label)}</mark>"


def _marked(text: Any, role: str, facts: Sequence[Mapping[str, Any]], deciding: int | None) -> str:
    """A sentence with each phrase marked by its fact's number and label. Aligned phrases share a number."""
    if not isinstance(text, str):
        return " · ".join(map(escape, text))
    parts, position = [], 0
    for start, end, index in sorted((f[role]["start"], f[role]["end"], i) for i, f in enumerate(facts) if f[role]):
        fact = facts[index]
        classes = f"{fact['label']} f{index}" + " decides" * (index == deciding)
        classes += " alone" * (not all(fact[side] for side in SIDES))
        tag = f"<sup>{index}{_SIGNS[fact['label']]}</sup>"
        parts += [
            escape(text[position:start]),
            f'<mark class="{classes}" tabindex="0">{escape(text[start:end])}{tag}</mark>',
        ]
        position = end
    return "".join(parts) + escape(text[position:])


def _facts(facts: Sequence[Mapping[str, Any]], deciding: int | None, label: str) -> str:
    rows = []
    for index, fact in enumerate(facts):
        phrases = [escape(fact[side]["text"]) if fact[side] else "<small>unaligned</small>" for side in SIDES]
        outcome = f"{badge(fact['label'])} {fact['scores'][fact['label']]:.2f}"
        outcome += f" ◀&nbsp;{decides(fact, label)}" if index == deciding else ""
        row = cells("td", [str(index), *phrases, outcome])
        rows.append(f'<tr class="f{index}{" decides" * (index == deciding)}">{row}</tr>')
    return table(["#", "Premise", "Hypothesis", "Fact"], rows)


def _ranking(scores: Mapping[str, float]) -> str:
    return table(["Answer", "Score"], (f"<tr>{cells('td', [escape(a), f'{s:.2f}'])}</tr>" for a, s in scores.items()))


def _heat_map(words: Sequence[tuple[str, list[float]]], facts: Sequence[Mapping[str, Any]]) -> str:
    if not words:
        return ""
    rows = []
    for index, fact in enumerate(facts):
        name = escape(" ↔ ".join(fact[side]["text"] for side in SIDES if fact[side]))
        heat = "".join(_heat(weights[index]) for _, weights in words)
        rows.append(f'<tr class="f{index}"><th scope="row">{index}{_SIGNS[fact["label"]]} {name}</th>{heat}</tr>')
    grid = table(["", *(escape(word) for word, _ in words)], rows, "heat")
    return f"<h3>Attention to facts <small>% for each word written</small></h3>{grid}"


def _heat(weight: float) -> str:
    return f'<td style="background:rgb(70 140 235/{weight:.2f})">{100 * weight:.0f}</td>'


def _templates(templates: Sequence[Mapping[str, Any]]) -> str:
    items = "".join(f"<li>{escape(it['text'])} <small>{it['attention']:.0%}</small></li>" for it in templates)
    return f"<h3>Templates read</h3><ul>{items}</ul>" if items else ""


def cells(tag: str, contents: Iterable[str]) -> str:
    return "".join(f"<{tag}>{content}</{tag}>" for content in contents)


def table(header: Sequence[str], rows: Iterable[str], kind: str = "") -> str:
    return f'<div class="scroll"><table class="{kind}"><tr>{cells("th", header)}</tr>{"".join(rows)}</table></div>'
