"""The model's heavy passes as functions of tensors alone, which is the form that can be exported."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from threading import Lock
from typing import Any

import torch
from torch import nn
from torch.nn.functional import pad
from transformers import AttentionInterface, DynamicCache, DynamicLayer, EncoderDecoderCache
from transformers.models.t5.modeling_t5 import T5Attention

from ..generator.decoding import CACHE, cache_layers
from .int8 import rebuilt

_ALIKE = "memt5_alike"
Tensors = Sequence[torch.Tensor]
Run = Callable[..., Tensors]
# For each input, its shape. A string names a size that varies.
Shapes = list[tuple[int | str, ...]]


class OnFirstUse:
    """Prepares a pass's weights only when it is run, so that labels alone never wait for the generator."""

    def __init__(self, prepare: Callable[[], Run]) -> None:
        self.prepare, self.lock = prepare, Lock()
        self.run: Run | None = None

    def __call__(self, *inputs: torch.Tensor) -> Tensors:
        with self.lock:
            self.run = self.run or self.prepare()
        return self.run(*inputs)


class Pass(nn.Module):
    """`settings` holds whatever shapes the computation, beyond the layers themselves."""

    shapes: Shapes
    # By position, the inputs that are not floats.
    types: Mapping[int, torch.dtype] = {}

    def __init__(self, part: Any, settings: Any = None) -> None:
        super().__init__()
        self.part, self.settings = part, settings


class ReadPair(Pass):
    """A `CrossEncoder`, on the embeddings of rows that have no padding."""

    def __init__(self, part: Any) -> None:
        super().__init__(part, (part.layers, part.model.config.to_diff_dict()))
        self.shapes = [("rows", "tokens", part.model.get_input_embeddings().embedding_dim)]

    def forward(self, embeddings: torch.Tensor) -> Tensors:
        return [self.part.read(embeddings, None)[0]]


class T5Pass(Pass):
    def __init__(self, part: Any) -> None:
        super().__init__(part, (part.config.relative_attention_max_distance, part.config.layer_norm_epsilon))
        self.shapes = [("rows", "tokens", part.config.d_model)]


class EncodePrompt(T5Pass):
    """T5's encoder, on the embeddings of rows that have no padding."""

    def forward(self, embeddings: torch.Tensor) -> Tensors:
        return [self.part(inputs_embeds=embeddings)[0]]


class ProjectPrompt(T5Pass):
    """The keys and values by which each of the decoder's layers reads the encoder's states."""

    def forward(self, states: torch.Tensor) -> Tensors:
        layers = [block.layer[1].EncDecAttention for block in self.part.block]
        projected = [linear(states) for layer in layers for linear in (layer.k, layer.v)]
        return [
            value.unflatten(-1, (self.part.config.num_heads, -1)).transpose(1, 2).contiguous() for value in projected
        ]


class DecodeSteps(T5Pass):
    """T5's decoder. After the mask come its own keys and values, and then the prompt's. It gives its own back."""

    def __init__(self, part: Any) -> None:
        super().__init__(rebuilt(part))
        config, count = deepcopy(part.config), 2 * len(part.block)
        config._attn_implementation = _ALIKE
        for module in self.part.modules():
            if isinstance(module, T5Attention):
                module.config = config
        stored = [
            ("rows", config.num_heads, length, config.d_kv) for length in ("past", "tokens") for _ in range(count)
        ]
        self.shapes = [("rows", "steps", config.d_model), ("rows", "tokens"), *stored]

    def forward(self, embeddings: torch.Tensor, mask: torch.Tensor, *stored: torch.Tensor) -> Tensors:
        cache = as_cache(stored)
        output = self.part(
            inputs_embeds=embeddings,
            encoder_hidden_states=mask[..., None],
            encoder_attention_mask=mask,
            use_cache=True,
            **{CACHE: cache},
        )
        return [output[0], *as_tensors(cache)[: len(stored) // 2]]


def _attend_alike(
    module: Any, query: Any, key: Any, value: Any, mask: Any, position_bias: Any, **_: Any
) -> tuple[torch.Tensor, None]:
    """Attention that rounds alike for one query and for several, so that guessed tokens cannot change a text.

    A product with one row has its own kernel, whose sums depend on their length. The prompt's length is fixed, so there
    each query takes that kernel. The text's length is not, so there a spare query avoids it.
    """
    bias = position_bias if mask is None else position_bias + mask
    if module.is_causal:
        weights = (pad(query, (0, 0, 0, 1)) @ key.mT + pad(bias, (0, 0, 0, 1))).softmax(-1)
        return (weights @ value)[:, :, :-1].transpose(1, 2), None
    weights = (query.unsqueeze(3) @ key.unsqueeze(2).mT + bias.unsqueeze(3)).softmax(-1)
    return (weights @ value.unsqueeze(2)).squeeze(3).transpose(1, 2), None


AttentionInterface.register(_ALIKE, _attend_alike)


class ReadMemories(Pass):
    def __init__(self, part: Any, size: int) -> None:
        super().__init__(part, part.order)
        self.shapes, self.types = [("rows", "steps", size), ("rows",)], {1: torch.long, 3: torch.bool}
        if part.facts is not None:
            self.shapes += [("rows", "facts", part.facts.words.out_features), ("rows", "facts")]

    def forward(self, *inputs: torch.Tensor) -> Tensors:
        return self.part(*inputs)


class Project(Pass):
    def __init__(self, part: nn.Linear) -> None:
        super().__init__(part)
        self.shapes = [("rows", part.in_features)]

    def forward(self, states: torch.Tensor) -> Tensors:
        return [self.part(states)]


def as_cache(stored: Tensors) -> EncoderDecoderCache:
    cache, count = EncoderDecoderCache(DynamicCache(), DynamicCache()), len(stored) // 4
    for index, (keys, values) in enumerate(zip(stored[::2], stored[1::2], strict=True)):
        layer = DynamicLayer()
        layer.keys, layer.values, layer.is_initialized = keys, values, True
        (cache.self_attention_cache if index < count else cache.cross_attention_cache).layers.append(layer)
    cache.is_updated = dict.fromkeys(range(count), True)
    return cache


def as_tensors(cache: EncoderDecoderCache) -> list[torch.Tensor]:
    return [tensor for layer in cache_layers(cache) for tensor in (layer.keys, layer.values)]
