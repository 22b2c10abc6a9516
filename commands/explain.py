"""Label and explain a pair, or every row of a file."""

import json
import logging
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .options import DATA_HELP, add_model_options, add_read_options, load_pipeline, read_options

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("texts", nargs="*", metavar="TEXT", help="PREMISE HYPOTHESIS; or a question and its choices")
    parser.add_argument("--input", metavar="FILE", help=f"{DATA_HELP}; - for JSON Lines on standard input")
    parser.add_argument("--output", metavar="FILE", help="write JSON Lines here, not to standard output")
    parser.add_argument("--json", action="store_true", help="print one pair's record as JSON")
    parser.add_argument("--html", metavar="FILE", help="also write a self-contained page")
    parser.add_argument("--labels-only", action="store_true", help="give the label and the facts, and no explanation")
    parser.add_argument("--contrast", action="store_true", help="also explain each other label")
    parser.add_argument("--focus", type=int, metavar="N", help="explain by way of the fact with this number")
    parser.add_argument(
        "--fact-labels",
        "--fact-label",
        type=_fact_labels,
        action="extend",
        metavar="N=LABEL,...",
        help="correct some facts; the label and the explanation follow",
    )
    add_model_options(parser)
    add_read_options(parser)


def _fact_labels(text: str) -> list[tuple[int, str]]:
    try:
        return [(int(index), label) for index, label in (part.split("=") for part in text.split(","))]
    except ValueError:
        raise ArgumentTypeError(f"expected such as 2=entailment,3=neutral; found {text!r}") from None


def run(args: Namespace) -> int:
    if bool(args.texts) == bool(args.input):
        raise ValueError('give either a pair, as in: memt5 explain "A dog runs." "A dog sleeps.", or --input FILE')
    if args.input and (args.focus is not None or args.fact_labels):
        raise ValueError("--focus and --fact-labels number the facts of one pair, so they cannot go with --input")
    files = [Path(name).resolve() for name in (args.input, args.output, args.html) if name]
    if len(set(files)) < len(files):
        raise ValueError("--input, --output and --html must be different files")

    from ..view.page import Page
    from ..view.terminal import record_text

    explain = load_pipeline(args, labels_only=args.labels_only, contrast=args.contrast)
    records = _explain_file(explain, args) if args.input else [_explain_texts(explain, args)]
    failed = 0
    with ExitStack() as stack:
        page = stack.enter_context(Page(args.html)) if args.html else None
        output = stack.enter_context(open(args.output, "w", encoding="utf-8")) if args.output else sys.stdout
        for record in records:
            as_json = args.json or args.input or args.output
            print(json.dumps(record, default=str) if as_json else record_text(record), file=output, flush=True)
            if page:
                page.add(record)
            failed += "error" in record
    if failed:
        logger.error("%d of the rows could not be explained; each has an error in its place.", failed)
    return int(bool(failed))


def _explain_texts(explain: Any, args: Namespace) -> Any:
    inputs, texts = explain.processor.inputs, args.texts
    is_choice = "choices" in inputs
    if len(texts) < 3 if is_choice else len(texts) != len(inputs):
        raise ValueError(f"this model takes {' and '.join(inputs)}, each in quotes; found {len(texts)} text(s)")
    row = dict(zip(inputs, [texts[0], texts[1:]] if is_choice else texts, strict=True))
    record = explain(row, errors="record", focus=args.focus, fact_labels=dict(args.fact_labels or ()))
    if "error" in record:
        raise ValueError(record["error"])
    return record


def _explain_file(explain: Any, args: Namespace) -> Iterable[dict[str, Any]]:
    from tqdm.auto import tqdm

    from ..data.options import ReadOptions
    from ..data.reader import Reader
    from ..data.results import explain_rows

    inputs, config = tuple(explain.processor.inputs), explain.model.config
    reader = Reader(args.input, ReadOptions(**read_options(args)), "test", inputs, config, labelled=False)
    # A bar would tangle with records that go to the same terminal.
    hidden = not args.output and os.isatty(1)
    return tqdm(explain_rows(explain, reader), desc="Explaining", unit="row", disable=hidden or None)
