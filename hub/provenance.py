"""The recorded facts of the run that made a checkpoint: its data, settings and results."""

import json
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

RUN_FILE = "run.json"


def read_run(checkpoint: str) -> dict[str, Any]:
    """Empty for a checkpoint that `memt5 train` did not finish: a re-saved model may no longer match the results."""
    file = cached_file(checkpoint, RUN_FILE, _raise_exceptions_for_missing_entries=False)
    return json.loads(Path(file).read_bytes()) if file else {}


def write_json(file: Path, content: Any) -> None:
    """The file appears only once it is whole, so its presence can mark a stage as done."""
    partial = file.with_suffix(".part")
    partial.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    partial.replace(file)
