"""Stand-ins for the model's heavy parts. They take the same arguments, and run compiled passes.

In int8, a change in the last bit of one value can change a rounding, and through it the text. So these keep a row's
arithmetic the same in every batch: encoders see no padding, and the decoder only whole blocks of it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.functional import pad

from ..generator.decoding import CACHE
from .passes import (
    DecodeSteps,
    EncodePrompt,
    Project,
    ProjectPrompt,
    ReadMemories,
    ReadPair,
    Run,
    Tensors,
    as_cache,
    as_tensors,
)

Compiler = Callable[..., Run]
# A multiple of the number of floats that the kernels of attention add up at once.
_BLOCK = 8
# An encoder is fastest while the states of one call fit in the CPU's cache.
_MAX_TOKENS = 384


class FastCrossEncoder(nn.Module):
    def __init__(self, encoder: Any, compiler: Compiler) -> None:
        super().__init__()
        self.model, self.run = encoder.model, compiler(ReadPair(encoder))

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _unpadded(self.run, self.model.get_input_embeddings()(input_ids), attention_mask), None


class FastEncoder(nn.Module):
    def __init__(self, encoder: Any, compiler: Compiler) -> None:
        super().__init__()
        self.run = compiler(EncodePrompt(encoder))

    def forward(self, inputs_embeds: torch.Tensor, attention_mask: torch.Tensor) -> Tensors:
        return [_unpadded(self.run, inputs_embeds, attention_mask)]


class FastDecoder(nn.Module):
    def __init__(self, decoder: Any, compiler: Compiler) -> None:
        super().__init__()
        self.embed_tokens = decoder.embed_tokens
        self.project, self.run = (compiler(kind(decoder)) for kind in (ProjectPrompt, DecodeSteps))

    def forward(
        self,
        input_ids: torch.Tensor,
        encoder_hidden_states: torch.Tensor,
        encoder_attention_mask: torch.Tensor,
        **kwargs: Any,
    ) -> Any:
        extra = -encoder_attention_mask.shape[1] % _BLOCK
        if (cache := kwargs.get(CACHE)) is None:
            prompt = self.project(pad(encoder_hidden_states, (0, 0, 0, extra)))
            own: Tensors = [tensor[:, :, :0] for tensor in prompt]
        else:
            stored = as_tensors(cache)
            own, prompt = stored[: len(stored) // 2], stored[len(stored) // 2 :]
        mask = pad(encoder_attention_mask, (0, extra)).float()
        states, *own = self.run(self.embed_tokens(input_ids), mask, *own, *prompt)
        if cache is None:
            cache = as_cache([*own, *prompt])
        else:
            for layer, keys, values in zip(cache.self_attention_cache.layers, own[::2], own[1::2], strict=True):
                layer.keys, layer.values = keys, values
        return {0: states, CACHE: cache}


class FastMemories:
    def __init__(self, memories: Any, size: int, compiler: Compiler) -> None:
        self.names, self.run = memories.names, compiler(ReadMemories(memories, size))

    def __call__(self, *inputs: torch.Tensor) -> Tensors:
        return self.run(*inputs)


class FastLinear(nn.Module):
    def __init__(self, linear: nn.Linear, compiler: Compiler) -> None:
        super().__init__()
        self.run = compiler(Project(linear))

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return self.run(states.flatten(0, -2))[0].unflatten(0, states.shape[:-1])


def _unpadded(run: Run, embeddings: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Run the rows of each length together. The padding's states are zeros."""
    lengths, states = mask.sum(1), None
    for length in lengths.unique().tolist():
        for rows in (lengths == length).nonzero()[:, 0].split(max(_MAX_TOKENS // length, 1)):
            [found] = run(embeddings[rows, :length])
            states = found.new_zeros(*mask.shape, found.shape[-1]) if states is None else states
            states[rows, :length] = found
    assert states is not None
    return states
