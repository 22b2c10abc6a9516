"""Write a model as a checkpoint folder that needs only torch and transformers."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--model", help="a checkpoint folder or Hub id (default: the starter)")


def run(args: Namespace) -> int:
    if args.folder.exists() and any(args.folder.iterdir()):
        raise FileExistsError(f"{args.folder} is not empty; choose a new folder")

    from ..auto import load_model
    from ..hub.card import write_card
    from ..hub.provenance import RUN_FILE, read_run, write_json

    model = load_model(args.model)
    facts = read_run(model.name_or_path)
    model.save_pretrained(args.folder)
    write_card(args.folder, facts)
    if facts:
        write_json(args.folder / RUN_FILE, facts)
    print(args.folder)
    return 0
