"""Lets `python train.py` and `python hub_upload.py` run from a clone that is not installed."""

import importlib.util
import sys
from pathlib import Path


def import_checkout() -> None:
    """Load the clone as the package `memt5`, whatever its folder is called."""
    root = Path(__file__).resolve().parents[1]
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != root]
    spec = importlib.util.spec_from_file_location("memt5", root / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["memt5"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["memt5"])
