"""Trains six systems from T5-small at one budget, and compares their SacreBLEU with paired bootstrap intervals.

    python benchmarks/ablation.py TRAIN_FILE SCORED_FILE OUTPUT_FOLDER [--steps 100]

All share the starter's reasoner, and see the same examples once, in batches of 64. Repeat the command to resume it.
"""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path
from random import Random
from typing import Any

import matplotlib.pyplot as plt

import memt5
from memt5.data.options import ReadOptions
from memt5.data.reader import Reader
from memt5.epr.facts import SIDES
from memt5.evaluation.bootstrap import Comparison, compare_sacrebleu
from memt5.hub.provenance import RUN_FILE, write_json

BATCH, CONTROL = 64, "label in the prompt only"
SHARED = {"base": "google-t5/t5-small", "reasoner_rows": 0, "learning_rate": 2e-3, "eval_strategy": "no"}
THESIS = {"memory_form": "thesis", "label_in_prompt": False}
SYSTEMS: dict[str, dict[str, Any]] = {
    "plain T5": {"label_in_prompt": False, "factual_memory": False, "templates": 0},
    CONTROL: {"factual_memory": False, "templates": 0},
    "factual only": THESIS | {"templates": 0},
    "template only": THESIS | {"factual_memory": False},
    "thesis, both": THESIS,
    "default": {},
}


def read(file: Path) -> list[dict[str, Any]]:
    reader = Reader(file, ReadOptions(), "train", SIDES)
    return [dict(zip(SIDES, row.texts, strict=True), label=row.label, explanation=row.explanations) for row in reader]


def explanations(folder: Path, settings: Mapping[str, Any], train: list[Any], scored: list[Any]) -> list[str]:
    if not (folder / RUN_FILE).exists():
        # The last weights are kept, so validation chooses nothing; one row keeps any from being split off.
        budget = {"num_train_epochs": 1, "per_device_train_batch_size": BATCH}
        memt5.finetune(train, folder, scored[:1], **SHARED, **budget, **settings)
    if not (file := folder / "explanations.json").exists():
        explain = memt5.pipeline(folder)
        write_json(file, [record["explanation"] for record in explain(scored)])
    return list(json.loads(file.read_bytes()))


def plot(results: Mapping[str, Comparison], file: Path) -> None:
    figure, axes = plt.subplots(figsize=(7, 2.8), layout="constrained")
    names = [f"{name} ({result.score:.1f})" for name, result in results.items()]
    axes.axvline(0, color="0.7", linewidth=1)
    axes.hlines(names, [r.low for r in results.values()], [r.high for r in results.values()])
    axes.plot([r.score - r.baseline for r in results.values()], names, "o")
    axes.set_xlabel("SacreBLEU less the label-only control's, with 95% intervals")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "scored", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()
    rows, scored = [row for row in read(args.train) if row["explanation"]], read(args.scored)
    train = [row | {"explanation": row["explanation"][0]} for row in Random(0).sample(rows, args.steps * BATCH)]
    texts = {
        name: explanations(args.output / f"{args.steps}-steps-{index}", settings, train, scored)
        for index, (name, settings) in enumerate(SYSTEMS.items())
    }
    references = [row["explanation"][:2] for row in scored]
    results = {name: compare_sacrebleu(texts[name], texts[CONTROL], references) for name in SYSTEMS}
    for name, result in results.items():
        print(f"{name}: {result}")
    plot(results, args.output / "ablation.png")


if __name__ == "__main__":
    main()
