"""Rebuilds the starter: `python -m memt5.starter.recipe DATA_FOLDER RUN_FOLDER`. Repeat it to resume.

DATA_FOLDER holds train.jsonl.gz, train_labels_only.jsonl.gz and validation.jsonl.gz (see docs/results.md).
If test.jsonl.gz and test_phrases.jsonl.gz are there too, the packed weights are scored and audited for the card.
"""

import argparse
import logging
from pathlib import Path
from typing import Any

from ..auditing.report import audit
from ..evaluation.report import evaluate
from ..hub.provenance import RUN_FILE, read_run, write_json
from ..training.run import finetune
from .cache import PACKAGE
from .pack import pack

CREDIT = (
    "e-SNLI (Camburu et al. 2018, MIT), built on SNLI (Bowman et al. 2015, CC BY-SA 4.0). This is not the official "
    "training split, nor a random sample of it, and it includes 7,340 pairs of the official dev split. The reasoner "
    "also learnt from model-labelled phrases for 4,999 of those pairs."
)
AUDITED_PAIRS = 2000
SETTINGS = {
    "base": "google-t5/t5-small",
    "encoder": "cross-encoder/nli-deberta-v3-xsmall",
    "phrase_labels": str(PACKAGE / "phrase_labels.jsonl.gz"),
    "reasoner_rows": 24_000,
    "reasoner_epochs": 4,
    "lora_rank": 32,
    "learning_rate": 2e-3,
    "per_device_train_batch_size": 64,
    "num_train_epochs": 2,
    "eval_steps": 2400,
    "save_steps": 400,
    "distill": 10_240,
    "data_credit": CREDIT,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--epochs", type=float, default=SETTINGS["num_train_epochs"])
    parser.add_argument("--distill", type=int, default=SETTINGS["distill"], metavar="ROWS")
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("memt5").setLevel(logging.INFO)
    if not (args.run / RUN_FILE).exists():
        budget = {"num_train_epochs": args.epochs, "distill": args.distill}
        train = [args.data / "train.jsonl.gz", args.data / "train_labels_only.jsonl.gz"]
        finetune(train, args.run, args.data / "validation.jsonl.gz", overwrite=False, **SETTINGS | budget)
    pack(args.run, PACKAGE)
    files = [args.data / f"{name}.jsonl.gz" for name in ("validation", "test", "test_phrases")]
    results = [evaluate(file) for file in files if file.exists()]
    found: dict[str, Any] = {"results": results}
    if (test := args.data / "test.jsonl.gz").exists():
        found["audit"] = without_examples(audit(test, train=args.data / "train.jsonl.gz", max_pairs=AUDITED_PAIRS))
    write_json(PACKAGE / RUN_FILE, read_run(str(PACKAGE)) | found)


def without_examples(report: dict[str, Any]) -> dict[str, Any]:
    """An audit's examples quote the data, which the package does not distribute."""
    return {
        name: without_examples(value) if isinstance(value, dict) else value
        for name, value in report.items()
        if name != "examples"
    }


if __name__ == "__main__":
    main()
