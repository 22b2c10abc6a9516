"""Score a model's labels, facts and explanations against a file."""

import json
from argparse import ArgumentParser, Namespace

from .options import DATA_HELP, add_model_options, add_read_options, load_pipeline, read_options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--data", required=True, metavar="FILE", help=DATA_HELP)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    add_model_options(parser)
    add_read_options(parser)


def run(args: Namespace) -> int:
    from ..evaluation.report import evaluate
    from ..view.terminal import report_text

    report = evaluate(args.data, load_pipeline(args), **read_options(args))
    print(json.dumps(report, indent=2) if args.json else report_text(report))
    return 0
