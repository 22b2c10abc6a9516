"""Explainable natural language inference: a label, the facts behind it, and a sentence that says why."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names resolve on first use, so that `memt5 --help` does not wait for torch.
_HOMES = {
    "MemT5Config": "auto",
    "MemT5ForConditionalGeneration": "auto",
    "MemT5Pipeline": "auto",
    "MemT5Processor": "auto",
    "PhraseReasoner": "epr.preprocessor",
    "TemplateMiner": "templates.miner",
    "audit": "auditing.report",
    "evaluate": "evaluation.report",
    "finetune": "training.run",
    "pipeline": "auto",
    "upload": "hub.upload",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'memt5' has no attribute {name!r}")
    return getattr(import_module(f"memt5.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
