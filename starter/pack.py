"""Reduces a finished LoRA run to what it added to its base models, and writes that into the package."""

import json
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

from ..generator.assembly import CROSS_ENCODER
from ..hub.provenance import RUN_FILE, read_run, write_json
from ..training.lora import ADAPTER_FILE
from .cache import MANIFEST, sha256

WEIGHTS = "model.safetensors"


def pack(run_folder: Path, folder: Path) -> None:
    """Weights are stored in float16, so the run's results no longer apply, and are dropped."""
    run = read_run(str(run_folder))
    weights = load_file(run_folder / WEIGHTS)
    files = {
        "generator.safetensors": load_file(run_folder / ADAPTER_FILE)
        | {name: value for name, value in weights.items() if name.startswith(("template_memory.", "output_tokens"))},
        "reasoner.safetensors": {
            name: value
            for name, value in weights.items()
            if name.startswith(("reasoner.", "seen_pairs")) and not name.startswith(CROSS_ENCODER)
        },
    }
    for name, tensors in files.items():
        save_file({k: v.half() if v.is_floating_point() else v for k, v in tensors.items()}, folder / name)
    del run["training"]["log"]
    write_json(folder / RUN_FILE, run | {"results": []})
    manifest = {
        "base_models": {part: _pin(name) for part, name in run["base_models"].items()},
        "files": {name: sha256(folder / name) for name in files},
        **{name: json.loads((run_folder / f"{name}.json").read_bytes()) for name in ("config", "processor_config")},
    }
    write_json(folder / MANIFEST, manifest)


def _pin(name: str) -> dict[str, Any]:
    file = Path(hf_hub_download(name, WEIGHTS))
    return {"name": name, "revision": file.parent.name, "sha256": sha256(file)}
