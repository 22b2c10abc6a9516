"""Joins the packaged weights to their base models, which come from the Hub."""

import json
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from transformers import AutoTokenizer

from ..configuration_memt5 import MemT5Config
from ..generator.assembly import CROSS_ENCODER, assemble
from ..hub.provenance import RUN_FILE
from ..processing_memt5 import MemT5Processor
from ..training.lora import merge_adapter
from .cache import MANIFEST, sha256
from .pack import WEIGHTS

logger = logging.getLogger(__name__)


def build_starter(package: Path, folder: Path) -> None:
    """Write the checkpoint that `package` describes. `folder` appears only once it is whole."""
    with FileLock(f"{folder}.lock"):
        if folder.exists():
            return
        manifest = json.loads((package / MANIFEST).read_bytes())
        bases = manifest["base_models"]
        logger.info("Building the starter from %s. This happens once.", " and ".join(b["name"] for b in bases.values()))
        weights = _base_weights(bases["generator"])
        weights |= {CROSS_ENCODER + name: value for name, value in _base_weights(bases["reasoner"]).items()}
        for name, digest in manifest["files"].items():
            if sha256(package / name) != digest:
                raise OSError(f"{package / name} is damaged; install memt5 again")
            weights |= {k: v.float() if v.is_floating_point() else v for k, v in load_file(package / name).items()}
        tokenizers = [
            AutoTokenizer.from_pretrained(bases[part]["name"], revision=bases[part]["revision"])
            for part in ("generator", "reasoner")
        ]
        processor = MemT5Processor(tokenizers[0], tokenizers[1], max_tokens=manifest["processor_config"]["max_tokens"])
        partial = folder.with_suffix(".part")
        assemble(MemT5Config.from_dict(manifest["config"]), merge_adapter(weights), processor).save_pretrained(partial)
        shutil.copyfile(package / RUN_FILE, partial / RUN_FILE)
        partial.rename(folder)


def _base_weights(base: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    try:
        file = hf_hub_download(base["name"], WEIGHTS, revision=base["revision"])
    except OSError as error:
        raise OSError(
            f"the starter needs {base['name']} from the Hub on first use, and cannot get it: {error}"
        ) from error
    if (found := sha256(file)) != base["sha256"]:
        raise OSError(
            f"the starter was trained on {base['name']} with SHA-256 {base['sha256']}, but {file} has {found}; "
            "delete that file to fetch it again"
        )
    return load_file(file)
