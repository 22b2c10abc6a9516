"""Builds a MemT5 model from weights that come from several places."""

from collections.abc import Mapping

import torch
from transformers.utils import logging

from ..configuration_memt5 import MemT5Config
from ..modeling_memt5 import MemT5ForConditionalGeneration
from ..processing_memt5 import MAX_TARGET_TOKENS, MemT5Processor

CROSS_ENCODER = "reasoner.encoder.model."


def assemble(
    config: MemT5Config, weights: Mapping[str, torch.Tensor], processor: MemT5Processor
) -> MemT5ForConditionalGeneration:
    """Layers that `weights` lack are initialised, and weights that `config` has no place for are dropped."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # Both are intended, so transformers need not warn of them.
    try:
        model = MemT5ForConditionalGeneration.from_pretrained(
            None, config=config, state_dict=dict(weights), ignore_mismatched_sizes=True, dtype=torch.float32
        )
    finally:
        logging.set_verbosity(verbosity)
    model.processor, tokenizer = processor, processor.tokenizer
    model.generation_config.update(
        use_cache=True,
        max_length=MAX_TARGET_TOKENS + 1,
        suppress_tokens=[config.pad_token_id, tokenizer.unk_token_id, *range(len(tokenizer), config.vocab_size)],
        begin_suppress_tokens=[config.eos_token_id],
        _from_model_config=False,
    )
    return model
