"""The `memt5` command. Results go to standard output; progress and messages go to standard error."""

import gc
import io
import logging
import os
import sys
from argparse import ArgumentParser
from collections.abc import Sequence

from . import __version__, hub_upload, train
from .commands import audit, evaluate, explain, export

_COMMANDS = {
    "explain": explain,
    "evaluate": evaluate,
    "audit": audit,
    "train": train,
    "export": export,
    "upload": hub_upload,
}


def launch() -> None:
    """Run `main` as the whole of a process."""
    # Loading makes a million lasting objects. Searching those for garbage, on the way in and out, takes over a second.
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="memt5", description="Explainable natural language inference.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        summary = (command.__doc__ or "").partition("\n")[0]
        command.add_arguments(
            subparsers.add_parser(name, help=summary, description=command.__doc__, allow_abbrev=False)
        )
    args, rest = parser.parse_known_args(argv)
    if rest and args.command != "train":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    args.trainer_arguments = rest

    _set_up_process()
    try:
        return int(_COMMANDS[args.command].run(args))
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (FloatingPointError, OSError, ValueError) as error:
        print(f"memt5: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _set_up_process() -> None:
    # torch reads this on import. Huge pages spare a quarter of a CPU's training time in page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("memt5")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)


if __name__ == "__main__":
    launch()
