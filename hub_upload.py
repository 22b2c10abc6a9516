"""Check a checkpoint folder, and push it to the Hugging Face Hub in one commit."""

import sys
from argparse import ArgumentParser, Namespace

if not __package__:
    from commands.checkout import import_checkout

    import_checkout()


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="from `memt5 train` or `memt5 export`")
    parser.add_argument("repo_id", metavar="REPO_ID", help="such as your-name/your-model")
    parser.add_argument("--public", action="store_true", help="default: private")
    parser.add_argument("--dry-run", action="store_true", help="check the folder and list the files; send nothing")


def run(args: Namespace) -> int:
    from memt5.hub.upload import files_to_upload, upload

    if args.dry_run:
        print(*files_to_upload(args.folder, args.repo_id), sep="\n")
    else:
        print(upload(args.folder, args.repo_id, private=not args.public))
    return 0


if __name__ == "__main__":
    from memt5.cli import main

    sys.exit(main(["upload", *sys.argv[1:]]))
