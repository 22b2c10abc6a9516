"""Trains every recipe in recipes/explain-first at one budget, and prints their accuracy and NILE's probes.

    python benchmarks/explain_first.py TRAIN_FILE OUTPUT_FOLDER TEST_FILE [OTHER_TEST_FILE ...]

The probes run on the first test file. NILE's eight forms share one generator. Repeat the command to resume it.
"""

import argparse
import json
import sys
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

from ruamel.yaml import YAML
from transformers import set_seed

import memt5
from memt5.auditing.rows import sample
from memt5.data.options import ReadOptions
from memt5.data.reader import Reader
from memt5.epr.facts import SIDES
from memt5.epr.logic import LABELS
from memt5.evaluation.probes import probe_labels, selected_labels
from memt5.hub.provenance import RUN_FILE, write_json
from memt5.training.selection import selector_examples, train_selector
from memt5.training.settings import Settings, trainer_arguments
from memt5.training.start import new_selector

RECIPES = Path(__file__).parents[1] / "recipes" / "explain-first"
GENERATOR = {"num_train_epochs": 1, "per_device_train_batch_size": 64, "learning_rate": 2e-3}
Rows = list[dict[str, Any]]


def read(file: str) -> Rows:
    reader = Reader(file, ReadOptions(), "test", SIDES)
    rows = (
        dict(zip(SIDES, row.texts, strict=True), label=reader.gold(row, list(LABELS)), explanation=row.explanations[:1])
        for row in reader
    )
    return [row for row in rows if row["label"]]


def accuracy(labels: list[str], rows: Rows) -> float:
    return round(100 * fmean(label == row["label"] for label, row in zip(labels, rows, strict=True)), 1)


class Comparison:
    def __init__(self, args: argparse.Namespace) -> None:
        self.folder = args.output
        rows = sample(read(args.train), args.rows + args.selector_rows + 100)
        self.validation, self.selecting = rows[:100], rows[100 : 100 + args.selector_rows]
        self.train = rows[100 + args.selector_rows :]
        self.tests = {Path(file).name.partition(".")[0]: sample(read(file), args.test_rows) for file in args.tests}
        self.generator = cache(self._generator)

    def trained(self, name: str, recipe: dict[str, Any]) -> Any:
        if not (self.folder / name / RUN_FILE).exists():
            memt5.finetune(self.train, self.folder / name, self.validation, **recipe | GENERATOR)
        return memt5.pipeline(self.folder / name)

    def _generator(self, form: str, base: str, templates: int) -> tuple[Any, dict[str, Any]]:
        """A model with a selector yet to be trained, and its explanations for all rows."""
        explain = self.trained(form, {"base": base, "templates": templates, "selector": form, "selector_rows": 3})
        return explain.model, {
            name: explain.candidates(rows) for name, rows in {"": self.selecting, **self.tests}.items()
        }

    def score(self, name: str, recipe: dict[str, Any]) -> dict[str, float]:
        if "selector" not in recipe:
            explain = self.trained(name, recipe)
            found = {test: explain(rows, labels_only=True) for test, rows in self.tests.items()}
            return {test: accuracy([it["label"] for it in found[test]], rows) for test, rows in self.tests.items()}
        form = "single" if recipe["selector"] == "single" else "independent"
        model, candidates = self.generator(form, recipe["base"], recipe["templates"])
        settings, folder = Settings(**recipe), self.folder / f"{name}-selector"
        examples = selector_examples(self.selecting, candidates[""])
        set_seed(0)
        model.selector, tokenizer = new_selector(settings)
        train_selector(model.selector, tokenizer, examples, settings, trainer_arguments(folder, settings, {}), folder)
        explain, scores = memt5.pipeline(model), {}
        for index, (test, rows) in enumerate(self.tests.items()):
            pairs = [tuple(row[side] for side in SIDES) for row in rows]
            scores[test] = accuracy(selected_labels(explain, pairs, candidates[test]), rows)
            if index == 0 and settings.selector_reads_pair:
                scores |= {k: accuracy(v, rows) for k, v in probe_labels(explain, pairs, candidates[test]).items()}
        return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("output", type=Path)
    parser.add_argument("tests", nargs="+")
    parser.add_argument("--rows", type=int, default=8000, help="for each T5, with one explanation each")
    parser.add_argument("--selector-rows", type=int, default=2000, help="other rows, for each selector")
    parser.add_argument("--test-rows", type=int, default=1000, help="a fixed random sample of each test file")
    args = parser.parse_args()
    comparison = Comparison(args)
    for file in sorted(RECIPES.glob("*.yaml")):
        if not (result := args.output / f"{file.stem}.json").exists():
            recipe = YAML(typ="safe").load(file)
            recipe["base"] = recipe.pop("from")
            with redirect_stdout(sys.stderr):
                write_json(result, comparison.score(file.stem, recipe))
        print(file.stem, json.loads(result.read_bytes()), flush=True)


if __name__ == "__main__":
    main()
