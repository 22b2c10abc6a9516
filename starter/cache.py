"""Where the starter lives once it is joined to its base models."""

import hashlib
import os
from pathlib import Path

from huggingface_hub import cached_assets_path

PACKAGE = Path(__file__).parent
MANIFEST = "manifest.json"


def locate(model: str | os.PathLike[str] | None) -> str:
    """The folder or Hub id to load: `model` itself or, for None, the starter, which is built on first use."""
    if model is not None:
        name = os.fspath(model)
        if not os.path.isdir(name) and (name.startswith((".", "/", "~")) or name.count("/") > 1):
            raise FileNotFoundError(f"no such model folder: {name}")
        return name
    # The manifest holds the hashes of all the weights.
    key = "-".join(sha256(file)[:12] for file in sorted(PACKAGE.glob("*.json")))
    folder = cached_assets_path("memt5", "starter", "checkpoints") / key
    if not folder.exists():
        from .build import build_starter

        build_starter(PACKAGE, folder)
    return str(folder)


def sha256(file: str | Path) -> str:
    with open(file, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
