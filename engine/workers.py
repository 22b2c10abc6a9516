"""Runs batches side by side. Small matrices leave cores idle when one batch has them all."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from threading import Lock
from typing import Any, NamedTuple

import torch

from ..epr.tokens import MAX_BATCH_TOKENS, batches_by_length

Work = Callable[[list[int]], Sequence[Any]]
# With more, they would wait for Python's lock.
_MAX_WORKERS = 8
# Fewer rows are not worth splitting.
_MIN_ROWS = 4
# An entry for each running limit: the number of threads that torch had before the first of them.
_unlimited: list[int] = []
_lock = Lock()


class Workers(NamedTuple):
    """How many there are, and torch's threads for each of them and for a lone batch."""

    number: int
    threads: int
    lone_threads: int

    @classmethod
    def on(cls, device: torch.device, torch_is_idle: bool) -> "Workers":
        """Share out torch's threads. Where it has little to do, more than one would only spin."""
        threads = torch.get_num_threads()
        number = min(threads, _MAX_WORKERS) if device.type == "cpu" else 1
        return cls(number, 1, 1) if torch_is_idle else cls(number, threads // number, threads)

    @classmethod
    def one(cls) -> "Workers":
        return cls(1, torch.get_num_threads(), torch.get_num_threads())

    def map_rows(
        self, work: Work, lengths: Sequence[int], max_rows: int, max_tokens: int = MAX_BATCH_TOKENS
    ) -> list[Any]:
        """Give `work` the indices of rows of like length. Returns its result for each row, in the rows' order."""
        shared_out = min(max_rows, max(math.ceil(len(lengths) / self.number), _MIN_ROWS))
        # With the longest first, the workers finish together.
        batches = list(batches_by_length(lengths, shared_out, max_tokens))[::-1]
        if min(self.number, len(batches)) < 2:
            with _limited(self.lone_threads):
                found = list(map(work, batches))
        else:
            with _limited(self.threads), ThreadPoolExecutor(self.number) as pool:
                found = list(pool.map(work, batches))
        results = dict(zip(chain(*batches), chain(*found), strict=True))
        return [results[row] for row in range(len(lengths))]


@contextmanager
def _limited(threads: int) -> Iterator[None]:
    """The limit holds for this thread, and for those that start meanwhile."""
    with _lock:
        own = torch.get_num_threads()  # A thread's first call also fixes its number, so it must come first.
        _unlimited.append(_unlimited[0] if _unlimited else own)
        torch.set_num_threads(threads)
    try:
        yield
    finally:
        with _lock:
            torch.set_num_threads(_unlimited.pop())
