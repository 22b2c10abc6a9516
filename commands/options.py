"""Options that several subcommands share."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from typing import Any

from ..data.options import ReadOptions

DATA_HELP = "CSV, TSV, JSON, JSON Lines, Parquet or Excel, also compressed; or a Hub id; or esnli"


def add_model_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument("--model", help="a checkpoint folder or Hub id (default: the starter)")
    group.add_argument("--revision", help="a branch, tag or commit of a Hub model")
    group.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    group.add_argument("--precision", choices=["int8", "bfloat16", "float32"], help="default: the fastest")
    group.add_argument("--decoding", choices=["greedy", "consensus"], help="default: greedy, which is far faster")
    group.add_argument("--focus-bonus", type=float, metavar="X", help="favours the deciding word; try 3 (default: 0)")
    group.add_argument("--batch-size", type=int, metavar="N", help="the most rows in a batch (default: 64)")


def hide_loading_bars() -> None:
    """Loading and saving weights take a moment and need no bar. Downloads keep theirs."""
    from transformers.utils import logging

    logging.set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True}))


def load_pipeline(args: Namespace, **options: Any) -> Any:
    from ..auto import pipeline

    hide_loading_bars()
    names = ("revision", "device", "precision", "decoding", "focus_bonus", "batch_size")
    options |= {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    return pipeline(args.model, **options)


def add_read_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading data")
    group.add_argument(
        "--columns",
        metavar="ROLE=NAME,...",
        help="for unusual column names. Roles: premise, hypothesis, question, choices, text, label, explanation, id",
    )
    group.add_argument("--labels", metavar="VALUE=NAME,...", help="what labels mean; or just names, for 0, 1, 2")
    group.add_argument("--encoding", help="for a text file not in UTF-8, UTF-16 or Windows-1252")
    group.add_argument("--sheet", help="the sheet of a workbook")
    group.add_argument("--literal-quotes", action="store_true", default=None, help='read " in CSV or TSV as text')


def read_options(args: Namespace) -> dict[str, Any]:
    return {f.name: getattr(args, f.name) for f in fields(ReadOptions) if getattr(args, f.name) is not None}
