"""Find a model's inconsistent and unfaithful explanations."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .options import DATA_HELP, add_model_options, add_read_options, load_pipeline, read_options


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", required=True, metavar="FILE", help=f"the pairs: {DATA_HELP}")
    add("--max-pairs", type=int, metavar="N", help="audit a fixed random sample (default: all)")
    add(
        "--train",
        metavar="FILE",
        help="rows with labels and explanations, to train the reverse explainer and the judge",
    )
    add("--train-rows", type=int, metavar="N", help="the most explanations that they learn from (default: 30000)")
    add("--wordnet", metavar="DIR", help="WordNet's database (default: WNSEARCHDIR, or /usr/share/wordnet)")
    add("--json", action="store_true", help="print the report as JSON, with every offending pair")
    add("--html", metavar="FILE", help="also write a self-contained page")
    add_model_options(parser)
    add_read_options(parser)


def run(args: Namespace) -> int:
    page = args.html and Path(args.html).resolve()
    if page in [Path(name).resolve() for name in (args.data, args.train) if name]:
        raise ValueError("--html would overwrite the data; choose another file")
    if page and (page.is_dir() or not page.parent.is_dir()):
        raise FileNotFoundError(f"--html must name a file in a folder that exists; found {args.html}")

    from ..auditing.report import audit
    from ..view.audit import audit_html, audit_text

    names = ("train", "max_pairs", "train_rows", "wordnet")
    given = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    report = audit(args.data, load_pipeline(args), **given, **read_options(args))
    print(json.dumps(report, indent=2) if args.json else audit_text(report), flush=True)
    if page:
        page.write_text(audit_html(report), encoding="utf-8", errors="replace")
    return 0
