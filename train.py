"""Fine-tune on rows with labels and explanations.

Repeat the command to resume it. Every option of Seq2SeqTrainingArguments is taken too, such as --learning-rate 5e-4,
--num-train-epochs 2 or --seed 1.
"""

import sys
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import Any

if not __package__:
    from commands.checkout import import_checkout

    import_checkout()

from memt5.commands.options import DATA_HELP, add_read_options, hide_loading_bars


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--train", nargs="+", metavar="FILE", help=DATA_HELP)
    add("--validation", nargs="+", metavar="FILE", help="default: a tenth of --train, at most about 1,000 rows")
    add("--output-dir", "--output_dir", metavar="DIR")
    add("--overwrite", action="store_true", default=None, help="replace the run in --output-dir")
    add("--config", type=Path, metavar="FILE", help="YAML or JSON with any of these options; the command line wins")
    add("--from", "--model", dest="base", metavar="MODEL", help="any MemT5, T5 or Flan-T5 (default: the starter)")
    add(
        "--task",
        choices=["nli", "classification", "multiple-choice", "generation"],
        help="default: what the data suggests",
    )
    add("--max-steps", type=int, metavar="N", help="default: 5 epochs, or until validation stops improving")
    add(
        "--patience", type=int, metavar="N", help="validations without gain before stopping; 0 never stops (default: 3)"
    )
    add("--lora-rank", type=int, metavar="N", help="0 fine-tunes all of T5 (default: 32)")
    add("--dropout", type=float, metavar="P", help="default: 0 with LoRA, 0.1 without")
    add("--templates", type=int, metavar="N", help="the bank's size; 0 switches that memory off (default: 300)")
    add("--factual-memory", action=BooleanOptionalAction, help="default: on, for NLI")
    add("--distill", type=int, metavar="N", help="then train on its own consensus texts for N rows (default: 0)")
    add("--distill-epochs", type=int, metavar="N", help="default: 2")
    add("--encoder", metavar="MODEL", help="train a new reasoner on this NLI cross-encoder (needs spaCy)")
    add("--phrase-labels", metavar="FILE", help="labelled phrases of some rows, for a new reasoner")
    add("--embedder", metavar="MODEL", help="a sentence-transformers model (default: all-MiniLM-L6-v2)")
    add("--reasoner-rows", type=int, metavar="N", help="the most rows for the reasoner; 0 keeps it (default: 100000)")
    add("--reasoner-epochs", type=int, metavar="N", help="default: 5")
    add("--data-credit", metavar="TEXT", help="your data's authors and licence, for the model card")
    add("--license", metavar="ID", help="the model's licence, for the model card, such as apache-2.0")
    add = parser.add_argument_group("the papers' variants, for NLI").add_argument
    add("--phrase-vectors", metavar="KIND", help="local, global or concat, if --encoder is a sentence encoder")
    add("--label-in-prompt", action=BooleanOptionalAction, help="default: on")
    add("--memory-form", metavar="FORM", help="steering (the default) or thesis")
    add("--memory-placement", metavar="PLACE", help="before-self-attention, or before- or after-cross-attention")
    add("--memory-order", metavar="ORDER", help="individual (the default), facts-first or templates-first")
    add("--memory-layer-norm", action=BooleanOptionalAction, help="default: on")
    add = parser.add_argument_group(
        "explain-first systems, which decide by reading their own explanations"
    ).add_argument
    add("--selector", metavar="FORM", help="single; or NILE's independent, aggregate or append")
    add("--selector-reads-pair", action=BooleanOptionalAction, help="default: off")
    add("--negative-samples", action=BooleanOptionalAction, help="default: off")
    add("--selector-rows", type=int, metavar="N", help="default: 20000")
    add("--selector-epochs", type=int, metavar="N", help="default: 1")
    add_read_options(parser)


def run(args: Namespace) -> int:
    own = {key: value for key, value in vars(args).items() if value is not None}
    for key in ("command", "config", "trainer_arguments"):
        own.pop(key, None)
    options = (_read_config(args.config) if args.config else {}) | own
    if not options.get("train") or not options.get("output_dir"):
        raise ValueError("--train and --output-dir are required")

    from accelerate import PartialState

    from memt5.training.run import finetune

    hide_loading_bars()
    folder = finetune(**options | _parse_trainer_arguments(args.trainer_arguments))
    if PartialState().is_main_process:
        print(folder)
    return 0


def _read_config(file: Path) -> dict[str, Any]:
    from ruamel.yaml import YAML, YAMLError

    try:
        content = YAML(typ="safe", pure=True).load(file)
    except YAMLError as error:
        raise ValueError(f"{file} is neither YAML nor JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{file} must map option names to values, as in `learning_rate: 5e-4`")
    return {"base" if key == "from" else str(key).replace("-", "_"): value for key, value in content.items()}


def _parse_trainer_arguments(words: list[str]) -> dict[str, Any]:
    """Only the options that were typed, so that memt5's defaults and the config file decide the others."""
    from transformers import HfArgumentParser, Seq2SeqTrainingArguments

    parser = HfArgumentParser(Seq2SeqTrainingArguments, prog="memt5 train", usage=SUPPRESS)
    for action in parser._actions:
        action.default = SUPPRESS
    return dict(vars(parser.parse_args(words)))


if __name__ == "__main__":
    from memt5.cli import main

    sys.exit(main(["train", *sys.argv[1:]]))
