"""Sentence pairs to token ids, with the place of each token's word in the text as given."""

import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from posixpath import join
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import PreTrainedTokenizerFast

Pair = tuple[str, ...]
Span = tuple[int, int]

PREMISE, HYPOTHESIS = 1, 2
NO_WORD = (0, 0, 0, 0)
MAX_CHARACTERS = 10_000
MAX_BATCH_TOKENS = 4096

WORD = re.compile(r"\d+(?:[.,:]\d+)+|[\w\u0300-\u036f]+(?:['’-][\w\u0300-\u036f]+)*|\S")
# Negations and numbers often decide the label, so no phrase finder may drop them.
ESSENTIAL = re.compile(
    r"no|not|never|none|nobody|nothing|nowhere|neither|nor|cannot|without|\w+n['’]t|\d.*"
    r"|(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|dozen|hundred|thousand|million|billion)(?:-.*)?",
    re.IGNORECASE,
)


class Tokens(NamedTuple):
    """One pair. `offsets` has (side, word start, word end, is essential) per token; zeros for special tokens."""

    ids: list[int]
    offsets: list[tuple[int, int, int, int]]


def check_pair(pair: Sequence[Any], names: Sequence[str] = ("premise", "hypothesis")) -> None:
    """Raise `ValueError` unless both members are text that is worth tokenising."""
    for name, text in zip(names, pair, strict=True):
        if text is not None and not isinstance(text, str):
            raise ValueError(f"the {name} must be text, found {type(text).__name__} {text!r:.40}")
        if text and len(text) > MAX_CHARACTERS:
            raise ValueError(f"the {name} has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
        if not text or not any(c.isprintable() and not c.isspace() for c in text):
            raise ValueError(f"the {name} is blank")
        if re.search("[\ud800-\udfff]", text):
            raise ValueError(f"the {name} is not valid Unicode; save it as UTF-8")


def check_tokens(tokens: Tokens, limit: int, texts: int = 2, extra: int = 0) -> None:
    """Raise `ValueError` if the pair and `extra` more tokens are too long, or if the tokenizer discarded a text."""
    if len(tokens.ids) + extra > limit:
        raise ValueError(
            f"the pair has {len(tokens.ids) + extra:,} tokens; the limit is {limit:,} (about {limit * 2 // 3:,} words)"
        )
    if len({offset[0] for offset in tokens.offsets} - {0}) < texts:
        raise ValueError("one of the texts is blank once control characters are removed")


def encode_pairs(
    tokenizer: PreTrainedTokenizerFast, pairs: Sequence[Pair], read_as: Sequence[Pair] | None = None
) -> list[Tokens]:
    """Tokenise whole pairs. `read_as` gives texts of the same lengths for the tokenizer to read instead."""
    backend = tokenizer.backend_tokenizer
    if backend.truncation or backend.padding:  # These persist from the tokenizer's file or from its last call.
        backend.no_truncation()
        backend.no_padding()
    encoded = []
    for pair, read in zip(pairs, read_as or pairs, strict=True):
        encoding = backend.encode(*read)
        separators = {token for token, side in zip(encoding.ids, encoding.sequence_ids, strict=True) if side is None}
        words = [_Words(text) for text in pair]
        tokens = Tokens([], [])
        for token, side, span in zip(encoding.ids, encoding.sequence_ids, encoding.offsets, strict=True):
            # A user's literal "[SEP]" must not act as the separator.
            tokens.ids.append(tokenizer.unk_token_id if side is not None and token in separators else token)
            tokens.offsets.append(NO_WORD if side is None else (side + 1, *words[side].around(*span)))
        encoded.append(tokens)
    return encoded


def save_tokenizer(tokenizer: PreTrainedTokenizerFast, checkpoint: str | os.PathLike[str], part: str) -> None:
    """Save the tokenizer of an encoder other than T5's, in a folder named after that `part` of the model."""
    tokenizer.save_pretrained(os.path.join(checkpoint, f"{part}_tokenizer"))


def load_tokenizer(checkpoint: str, part: str, subfolder: str = "", **options: Any) -> PreTrainedTokenizerFast:
    folder = f"{part}_tokenizer"
    try:
        return PreTrainedTokenizerFast.from_pretrained(checkpoint, subfolder=join(subfolder, folder), **options)
    except (OSError, ValueError) as error:
        raise OSError(f"cannot load {folder}/ from {checkpoint}; copy the whole checkpoint folder") from error


class _Words:
    def __init__(self, text: str) -> None:
        matches = list(WORD.finditer(text))
        self.starts = [match.start() for match in matches]
        self.ends = [match.end() for match in matches]
        self.essential = [int(ESSENTIAL.fullmatch(match[0]) is not None) for match in matches]

    def around(self, start: int, end: int) -> tuple[int, int, int]:
        """The extent of the words that a token touches. A token of spaces belongs to the next word."""
        first = min(bisect_right(self.ends, start), len(self.ends) - 1)
        last = max(bisect_left(self.starts, end) - 1, first)
        return self.starts[first], self.ends[last], self.essential[first]


def pad(rows: Sequence[Any], value: int = 0) -> torch.Tensor:
    """Stack nested lists whose first dimension varies. Floats become float32."""
    arrays = [np.asarray(row) for row in rows]
    longest = max(arrays, key=len)
    dtype = np.float32 if longest.dtype.kind == "f" else np.int64
    stacked = np.full((len(arrays), *longest.shape), value, dtype=dtype)
    for target, array in zip(stacked, arrays, strict=True):
        if len(array):
            target[: len(array)] = array
    return torch.from_numpy(stacked)


def compact(keep: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Move each row's kept places to its front. Returns their positions, and the mask that leaves out the padding."""
    positions = keep.argsort(dim=1, descending=True, stable=True)[:, : int(keep.sum(1).max())]
    return positions, keep.gather(1, positions)


def batches_by_length(lengths: Sequence[int], max_rows: int, max_tokens: int = MAX_BATCH_TOKENS) -> Iterator[list[int]]:
    """Group row indices so that little is padding, and so that long rows come in small batches."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) == max_rows or (len(batch) + 1) * lengths[index] > max_tokens):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch
