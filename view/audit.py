"""An audit's report, as plain text and as a page."""

from collections.abc import Iterator, Mapping
from html import escape
from typing import Any

from .markup import badge, cells, table
from .page import page_head
from .terminal import text_table

SECTIONS = ("inconsistency", "counterfactual", "reconstruction", "erasure", "simulatability")
# The page shows this many offenders of each section. The JSON has them all.
MAX_SHOWN = 200
HEADER = ["Test", "Result", "95% interval", "n", "Measures"]
_STYLE = """.memt5 .sides{display:grid;grid-template-columns:repeat(auto-fit,minmax(15rem,1fr));gap:1rem}
.memt5 .sides dd{line-height:1.5}.memt5 details article{margin:.5rem 0}.memt5 td:not(:last-child){white-space:nowrap}"""


def audit_text(report: Mapping[str, Any]) -> str:
    return "\n".join([summary_line(report), *text_table([HEADER, *figure_rows(report)]), *helper_notes(report)])


def audit_html(report: Mapping[str, Any]) -> str:
    parts = [page_head("memt5 audit", _STYLE), f"<h1>Audit</h1><p>{escape(summary_line(report))}</p>"]
    for name in SECTIONS:
        section = report[name]
        rows = (f"<tr>{cells('td', map(escape, row))}</tr>" for row in _figures(name, section))
        notes = "".join(f"<p><small>{escape(note)}</small></p>" for note in _notes(section))
        parts.append(f"<section><h2>{name.capitalize()}</h2>{table(HEADER, rows)}{notes}")
        if examples := section.get("examples"):
            count = f"The first {MAX_SHOWN} of " * (len(examples) > MAX_SHOWN) + f"{len(examples):,} found"
            parts += [f"<details><summary>{count}</summary>", *map(_example, examples[:MAX_SHOWN]), "</details>"]
        parts.append("</section>")
    return "\n".join([*parts, "</main></body></html>\n"])


def summary_line(report: Mapping[str, Any]) -> str:
    left_out = "".join(f"; left out {count:,} {reason}" for reason, count in report["left_out"].items())
    return f"{report['data']}: {report['rows']:,} pairs audited{left_out}"


def figure_rows(report: Mapping[str, Any]) -> list[list[str]]:
    return [row for name in SECTIONS for row in _figures(name, report[name])]


def helper_notes(report: Mapping[str, Any]) -> list[str]:
    return [note for name in SECTIONS for note in _notes(report[name])]


def _figures(name: str, section: Mapping[str, Any]) -> Iterator[list[str]]:
    if "skipped" in section:
        yield [name, "skipped", "", "", section["skipped"]]
    elif "interval" in section:
        shown = "{:.1%}".format if "rate" in section else "{:+.3f}".format
        value, interval = section.get("rate", section.get("score")), " to ".join(map(shown, section["interval"]))
        yield [name, shown(value), interval, f"{section['n']:,}", section["measures"]]
    for key, part in section.items():
        if isinstance(part, Mapping) and part.keys() & {"interval", "skipped"}:
            yield from _figures(f"· {key.replace('_', ' ')}", part)


def _notes(section: Mapping[str, Any]) -> Iterator[str]:
    """How good the helpers are, since a weak attacker finds nothing."""
    if helper := section.get("reverse_explainer"):
        antonyms = "" if section["antonyms"] else ", without WordNet for antonyms"
        yield (
            f"The reverse explainer learnt from {helper['training_rows']:,} rows, and writes the exact hypothesis for "
            f"{helper['exact_match']:.1%} of {helper['n']:,} others. Its {section['hypotheses']:,} hypotheses made "
            f"{section['distinct_hits']:,} distinct hits{antonyms}."
        )
    if helper := section.get("judge"):
        scores = ", ".join(f"{score:.1%} from {view}" for view, score in helper["accuracy"].items())
        yield f"The judge learnt from {helper['training_rows']:,} rows. On {helper['n']:,} others it scores {scores}."


def _example(example: Mapping[str, Any]) -> str:
    def side(case: Mapping[str, str]) -> str:
        roles = ("premise", "hypothesis", "explanation")
        texts = "".join(f"<dt>{role.capitalize()}</dt><dd>{escape(case[role])}</dd>" for role in roles)
        return f"<div>{badge(case['label'])}<dl>{texts}</dl></div>"

    sides = "".join(side(example[key]) for key in ("original", "changed") if key in example)
    return f'<article><h3>{escape(example["change"])}</h3><div class="sides">{sides}</div></article>'
