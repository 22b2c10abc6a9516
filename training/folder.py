"""The output folder of a run: new, resumed, or refused."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..hub.card import CARD_FILE
from ..hub.provenance import RUN_FILE, write_json
from .checkpoints import checkpoints, discard, whole_checkpoints

WORK = "work"
# In the work folder: what the run was asked to do, and what its finished preparation found.
_IDENTITY, PREPARED = "identity.json", "prepared.json"


def refuse_to_overwrite(output_dir: Path) -> None:
    """Raise if the folder holds a finished run, or files that a run would replace."""
    if (output_dir / RUN_FILE).exists():
        found = "a finished run"
    elif (output_dir / WORK / PREPARED).exists():
        return
    elif taken := [*checkpoints(output_dir), *output_dir.glob("config.json"), *output_dir.glob(CARD_FILE)]:
        found = taken[0].name
    else:
        return
    raise FileExistsError(f"{output_dir} holds {found}; choose another --output-dir, or pass --overwrite")


def prepare_once(
    output_dir: Path, identity: dict[str, Any], overwrite: bool, prepare: Callable[[Path], dict[str, Any]]
) -> None:
    """Call `prepare` on the work folder, unless an unfinished run with the same data and settings did so.

    A run that is to be overwritten stays whole until `prepare` has accepted the new data.
    """
    work = output_dir / WORK
    _claim(work, json.loads(json.dumps(identity, default=str)), overwrite)
    if (work / PREPARED).exists():
        for checkpoint in set(checkpoints(output_dir)) - set(whole_checkpoints(output_dir)):
            discard(checkpoint)
        return
    try:
        facts = prepare(work)
    except ValueError:
        shutil.rmtree(work)
        raise
    (output_dir / RUN_FILE).unlink(missing_ok=True)
    for checkpoint in checkpoints(output_dir):
        discard(checkpoint)
    write_json(work / PREPARED, facts)


def _claim(work: Path, identity: dict[str, Any], overwrite: bool) -> None:
    if (work / _IDENTITY).exists():
        before = json.loads((work / _IDENTITY).read_bytes())
        changed = sorted(key for key in before | identity if before.get(key) != identity.get(key))
        if changed and not overwrite and (work / PREPARED).exists():
            raise FileExistsError(
                f"{work.parent} holds an unfinished run that differs in {', '.join(changed)}; repeat its command to "
                "resume it, or pass --overwrite"
            )
        if changed or overwrite:
            shutil.rmtree(work)
    elif any(file.suffix != ".part" for file in work.glob("*")):
        raise FileExistsError(f"{work} is not from memt5, which needs that name; choose another --output-dir")
    work.mkdir(exist_ok=True)
    write_json(work / _IDENTITY, identity)
