"""Registers MemT5 with the Auto classes of transformers, and offers the shortest way to a pipeline."""

import os
from typing import Any

import transformers
from transformers.pipelines import PIPELINE_REGISTRY

from .configuration_memt5 import TASK_NAME, MemT5Config
from .modeling_memt5 import MemT5ForConditionalGeneration
from .pipeline_memt5 import MemT5Pipeline
from .processing_memt5 import HUB_OPTIONS, MemT5Processor
from .starter.cache import locate

transformers.AutoConfig.register(MemT5Config.model_type, MemT5Config)
transformers.AutoModel.register(MemT5Config, MemT5ForConditionalGeneration)
transformers.AutoModelForSeq2SeqLM.register(MemT5Config, MemT5ForConditionalGeneration)
transformers.AutoProcessor.register(MemT5Config, MemT5Processor)
PIPELINE_REGISTRY.register_pipeline(TASK_NAME, MemT5Pipeline, pt_model=transformers.AutoModelForSeq2SeqLM)


def load_model(model: str | os.PathLike[str] | None, **options: Any) -> MemT5ForConditionalGeneration:
    """Load a folder, a Hub id or (for None) the starter, with the installed code."""
    source = locate(model)
    saved, _ = MemT5Config.get_config_dict(source, **{key: options[key] for key in HUB_OPTIONS if key in options})
    if saved.get("model_type") != MemT5Config.model_type:
        raise ValueError(f"{source} is not a MemT5 checkpoint; `memt5 train` and `memt5 export` make those")
    return MemT5ForConditionalGeneration.from_pretrained(source, **options)


def pipeline(model: Any = None, **options: Any) -> MemT5Pipeline:
    """Return a pipeline for a checkpoint folder, a Hub id or a loaded model; by default, for the starter.

    `dtype`, `device_map`, `revision` and `token` go to `from_pretrained`, and other options to `MemT5Pipeline`.

    >>> explain = pipeline()  # doctest: +SKIP
    >>> explain({"premise": "A dog runs.", "hypothesis": "A dog sleeps."})["label"]  # doctest: +SKIP
    'contradiction'
    """
    if model is None or isinstance(model, str | os.PathLike):
        loading = {key: options.pop(key) for key in ("dtype", "device_map", *HUB_OPTIONS) if key in options}
        model = load_model(model, **loading)
        options["dtype"] = loading.get("dtype")
    return MemT5Pipeline(model, **options)


__all__ = ["MemT5Config", "MemT5ForConditionalGeneration", "MemT5Pipeline", "MemT5Processor", "pipeline"]
