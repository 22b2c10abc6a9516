"""Hashes by which a checkpoint recognises the pairs that it was trained on."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import torch


def text_hash(*texts: Any) -> int:
    """A signed 64-bit hash of the words of some texts or lists of texts, whatever their case and punctuation."""
    parts = [part for text in texts for part in ([text] if isinstance(text, str) else text)]
    canonical = "\n".join(" ".join(re.findall(r"\w+", part.casefold())) for part in parts)
    return int.from_bytes(hashlib.blake2b(canonical.encode(), digest_size=8).digest(), "little", signed=True)


def was_seen(texts: Sequence[Any], seen_pairs: torch.Tensor) -> bool:
    """`seen_pairs` is sorted."""
    key = text_hash(*texts)
    index = int(torch.searchsorted(seen_pairs, key))
    return index < len(seen_pairs) and int(seen_pairs[index]) == key
