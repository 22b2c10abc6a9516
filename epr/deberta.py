"""A cheaper route to the same relative-position scores in DeBERTa-v2 and -v3.

The stock layer scores every token against all 512 relative positions, with a copy of them for each row of the batch.
A pair of n tokens has only 2n - 1 distances, so this scores those, and shares them across the batch.
"""

import torch
from torch import nn
from transformers.models.deberta_v2.modeling_deberta_v2 import DisentangledSelfAttention


class WindowedAttention(DisentangledSelfAttention):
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
        low, high = max(span - length + 1, 0), min(span + length, 2 * span)
        window = rel_embeddings[low:high]
        distance = relative_pos.reshape(length, length)

        def score(content: torch.Tensor, projection: nn.Module, offset: torch.Tensor) -> torch.Tensor:
            positions = projection(window).view(-1, heads, size) * (size * scale_factor) ** -0.5
            scores = torch.einsum("bhld,whd->bhlw", content.view(-1, heads, length, size), positions)
            index = (offset + span).clamp(low, high - 1) - low
            return scores.gather(-1, index.expand(*scores.shape[:2], -1, -1))

        bias = score(query_layer, self.key_proj, distance) + score(key_layer, self.query_proj, -distance).mT
        return bias.reshape(-1, length, length)


def use_windowed_attention(encoder: nn.Module) -> None:
    """Switch over each layer that has the v3 settings. Other encoders are left as they are."""
    for module in encoder.modules():
        if (
            isinstance(module, DisentangledSelfAttention)
            and module.share_att_key
            and set(module.pos_att_type) == {"c2p", "p2c"}
        ):
            module.__class__ = WindowedAttention
