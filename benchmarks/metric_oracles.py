"""Checks the metrics against published figures: `python benchmarks/metric_oracles.py ESNLI_FOLDER`."""

import gzip
import json
import math
import statistics
import sys
from itertools import permutations
from pathlib import Path
from typing import Any

from memt5.evaluation.phrase_f import PhraseF
from memt5.evaluation.report import explanation_metrics


def read(name: str) -> list[dict[str, Any]]:
    with gzip.open(Path(sys.argv[1], f"{name}.jsonl.gz"), "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def main() -> None:
    nile = [row[f"{row['label']}_explanation"] for row in read("test_nile_outputs")]
    references = [[row[f"explanation_{k}"] for k in (1, 2, 3)] for row in read("test")]
    for name, metric in explanation_metrics(nile, references).items():
        print(f"NILE's outputs for the gold label: {name} {metric['score']:.2f}")

    rows = read("test_phrases")
    parts = [
        PhraseF().compute(
            predictions=[row["annotations"][one] for row in rows],
            references=[[row["annotations"][other]] for row in rows],
            premises=[row["premise"] for row in rows],
            hypotheses=[row["hypothesis"] for row in rows],
        )["parts"]
        for one, other in permutations(range(3), 2)
    ]
    means = [statistics.mean(scores[name] for scores in parts) for name in parts[0]]
    print(f"Annotators against each other: phrase_f {math.prod(means) ** (1 / len(means)):.2f}")


if __name__ == "__main__":
    main()
