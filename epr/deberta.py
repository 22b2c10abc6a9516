"""A cheaper route to the same relative-position scores in DeBERTa-v2 and -v3.

The stock layer scores every token against all 512 relative positions, with a copy of them for each row of the batch.
A pair of n tokens has only 2n - 1 distances, so this scores those, and shares them across the batch.
"""

from typing import Any

import torch
from torch import nn
from transformers.models.deberta_v2.modeling_deberta_v2 import DisentangledSelfAttention


class WindowedAttention(DisentangledSelfAttention):
    def project(self, embeddings: torch.Tensor) -> torch.Tensor:
        """The (2, heads, size, positions) keys and queries of some relative positions, scaled as scores are."""
        both = torch.stack([self.key_proj(embeddings), self.query_proj(embeddings)])
        return (
            both.unflatten(-1, (self.num_attention_heads, -1)).permute(0, 2, 3, 1)
            * (3 * self.attention_head_size) ** -0.5
        )

    def disentangled_attention_bias(
        self,
        query_layer: torch.Tensor,
        key_layer: torch.Tensor,
        relative_pos: torch.Tensor,
        rel_embeddings: torch.Tensor,
        scale_factor: int,
    ) -> torch.Tensor:
        heads, (_, length, size) = self.num_attention_heads, query_layer.shape
        span = self.pos_ebd_size
        low, high = torch.sym_max(span - length + 1, 0), torch.sym_min(span + length, 2 * span)
        distance = relative_pos.reshape(length, length)

        tables = self._buffers.get("tables")
        keys, queries = self.project(rel_embeddings[low:high]) if tables is None else tables[..., low:high]

        def score(content: torch.Tensor, positions: torch.Tensor, offset: torch.Tensor) -> torch.Tensor:
            scores = content.view(-1, heads, length, size) @ positions
            index = (offset + span).clamp(low, high - 1) - low
            return scores.gather(-1, index.expand(*scores.shape[:2], -1, -1))

        bias = score(query_layer, keys, distance) + score(key_layer, queries, -distance).mT
        return bias.reshape(-1, length, length)


def project_positions_once(encoder: Any) -> None:
    """For an encoder whose weights will not change."""
    for module in encoder.modules():
        if type(module).__name__ == WindowedAttention.__name__:  # Remote code can have several copies of a class.
            module._buffers = {"tables": module.project(encoder.base_model.encoder.get_rel_embedding()).contiguous()}


def use_windowed_attention(encoder: nn.Module) -> None:
    """Switch over each layer that has the v3 settings. Other encoders are left as they are."""
    for module in encoder.modules():
        if (
            isinstance(module, DisentangledSelfAttention)
            and module.share_att_key
            and set(module.pos_att_type) == {"c2p", "p2c"}
        ):
            module.__class__ = WindowedAttention
