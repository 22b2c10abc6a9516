"""The model card, written from a checkpoint's config and the recorded facts of its run."""

import html
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, islice
from pathlib import Path
from string import Template
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from ..view.audit import HEADER, figure_rows, helper_notes, summary_line

CARD_FILE = "README.md"
# The snippet's model, until an upload puts the repository's id there.
LOCAL_MODEL = 'model="."'
EXAMPLE = {
    "premise": "A man is playing a guitar in a park.",
    "hypothesis": "A man is sleeping at home.",
    "text": "The soup was cold.",
    "question": "Where would you keep milk cold?",
    "choices": ["oven", "fridge", "garden"],
}
_UNKNOWN = "Not recorded: `memt5 train` did not finish this checkpoint, or it was saved again afterwards."
_NOT_ZERO_SHOT = (
    "- The default encoder was trained on SNLI and MultiNLI, and T5 on MultiNLI, so results there are not zero-shot."
)
_WRITTEN_AFTER = "- The explanation is written after the label is decided, and may not give the true reason."
_LIMITS = {
    "reasoner": "- The label is the fuzzy logic of the facts, but each phrase is read in context, so a fact can "
    f"reflect other words.\n{_NOT_ZERO_SHOT}\n{_WRITTEN_AFTER}",
    "selector": "- An encoder decides by reading the generator's explanations, so there are no facts. If it reads the "
    f"pair too, it may ignore them. Its scores are not calibrated.\n{_NOT_ZERO_SHOT}",
    "generator": "- The generator decides the answer, so there are no facts. Its scores are not calibrated.\n"
    + _WRITTEN_AFTER,
}


def write_card(folder: Path, run: Mapping[str, Any]) -> None:
    (folder / CARD_FILE).write_text(card_text(folder, run), encoding="utf-8")


def card_text(folder: Path, run: Mapping[str, Any]) -> str:
    config, processor = (json.loads((folder / f).read_bytes()) for f in ("config.json", "processor_config.json"))
    decider = "reasoner" if config.get("reasoner") else "selector" if config.get("selector") else "generator"
    summary = "Given a premise and a hypothesis, it returns the label, the phrase-level facts that decide it,"
    if decider != "reasoner":
        answers = f"one of {_text(', '.join(config['answers']))}" if config["answers"] else "one of the choices"
        summary = f"Given the {' and the '.join(processor['inputs'])}, it returns {answers},"
    bases = [f"- {part.capitalize()}: {_text(name)}" for part, name in run.get("base_models", {}).items()]
    body = Template(Path(__file__).with_name("card_template.md").read_text(encoding="utf-8")).substitute(
        summary=f"{summary} and a sentence that explains it.",
        example=json.dumps({role: EXAMPLE[role] for role in processor["inputs"]}),
        base_models="\n".join(bases) or _UNKNOWN,
        data=_data(run.get("data", [])),
        results=_results(run.get("results", [])) + _audit(run.get("audit")),
        templates=_templates(config["templates"]),
        limits=_LIMITS[decider],
        max_tokens=processor["max_tokens"],
    )
    return f"---\n{_metadata(run, config['task']).to_yaml()}\n---\n\n{body}"


def _metadata(run: Mapping[str, Any], task: str) -> ModelCardData:
    results = [
        EvalResult("text-generation", _slug(report["data"]), report["data"], _slug(name), round(metric["score"], 2))
        for report in run.get("results", [])
        for name, metric in report["metrics"].items()
    ]
    return ModelCardData(
        language="en",
        library_name="transformers",
        license=run.get("license"),
        tags=["memt5", "explainability", task],
        base_model=[name for name in run.get("base_models", {}).values() if "/" in name] or None,
        model_name="MemT5",
        eval_results=results or None,
    )


def _data(stages: Sequence[Mapping[str, Any]]) -> str:
    lines = [
        f"{number}. {_text(stage['name'])}: {stage['rows']:,} rows, {stage['explanations']:,} explanations. "
        + _text(stage["credit"] or "Its authors and licence were not stated.")
        for number, stage in enumerate(stages, 1)
    ]
    return "\n".join(lines) or _UNKNOWN


def _results(reports: Sequence[Mapping[str, Any]]) -> str:
    rows = [
        (report["data"], name, f"{metric['score']:.2f}", metric["settings"])
        for report in reports
        for name, metric in report["metrics"].items()
    ]
    method = "From raw text, with the default decoding. Validation rows also chose the checkpoint."
    return f"{method}\n\n{_table(('Data', 'Metric', 'Score', 'Settings'), rows)}" if rows else "None recorded."


def _audit(report: Mapping[str, Any] | None) -> str:
    if not report:
        return ""
    method = f"From `memt5 audit`. {_text(summary_line(report))}. {_text(' '.join(helper_notes(report)))}"
    return f"\n\n## Audit\n\n{method}\n\n{_table(HEADER, figure_rows(report))}"


def _templates(entries: Sequence[Mapping[str, Any]]) -> str:
    rows = [
        (label or "any", entry["text"], f"{entry['count']:,}")
        for label, group in groupby(entries, lambda entry: entry["label"])
        for entry in islice(group, 5)
    ]
    return _table(("Label", "Template", "Count"), rows) if rows else "This model has no template memory."


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *([_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(value: str) -> str:
    """Make users' text inert as Markdown and as HTML."""
    return re.sub(r"[\\`*_\[\]|~$#!]|:(?=//)", r"\\\g<0>", html.escape(" ".join(value.split()), quote=False))


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-") or "data"
