"""Which of a run's checkpoints are whole, and which to keep."""

import shutil
from pathlib import Path
from typing import Any

from accelerate import PartialState
from transformers import EarlyStoppingCallback, TrainerCallback

# Written after all else, so a checkpoint without it was interrupted.
_WHOLE = ".whole"


def checkpoints(output_dir: Path) -> list[Path]:
    """All checkpoint folders, oldest first."""
    folders = [folder for folder in output_dir.glob("checkpoint-*") if folder.name.partition("-")[2].isdigit()]
    return sorted(folders, key=lambda folder: int(folder.name.partition("-")[2]))


def whole_checkpoints(output_dir: Path) -> list[Path]:
    return [folder for folder in checkpoints(output_dir) if (folder / _WHOLE).exists()]


def best_checkpoint(trainer: Any) -> Path:
    """With no validation, that is the last."""
    return Path(trainer.args.output_dir) / f"checkpoint-{trainer.state.best_global_step or trainer.state.global_step}"


def discard(checkpoint: Path) -> None:
    (checkpoint / _WHOLE).unlink(missing_ok=True)
    shutil.rmtree(checkpoint)


class StopEarly(EarlyStoppingCallback):
    def on_train_begin(self, *_: Any, **__: Any) -> None:
        """Skip the warning that the best model will not be loaded: the run publishes it itself."""


class KeepBestAndLast(TrainerCallback):
    """Marks each checkpoint as whole once every process has written its part, and only then removes older ones."""

    def __init__(self, last: int) -> None:
        self.last = last

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # The last weights must compete for best even if the run ends between two validations.
        if state.global_step >= state.max_steps and args.eval_strategy != "epoch":
            control.should_evaluate, control.should_save = args.eval_strategy != "no", True

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Any weights that were validated may turn out to be the best.
        control.should_save = True

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        PartialState().wait_for_everyone()
        if args.should_save:
            output_dir = Path(args.output_dir)
            (output_dir / f"checkpoint-{state.global_step}" / _WHOLE).touch()
            keep = {*whole_checkpoints(output_dir)[-self.last :], output_dir / f"checkpoint-{state.best_global_step}"}
            for folder in set(checkpoints(output_dir)) - keep:
                discard(folder)
