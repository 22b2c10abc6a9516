"""Runs batches side by side. Small matrices leave cores idle when one batch has them all."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, NamedTuple

import torch

from ..epr.tokens import MAX_BATCH_TOKENS, batches_by_length

Work = Callable[[list[int]], Sequence[Any]]
# With more, they would wait for Python's lock.
_MAX_WORKERS = 8
# Fewer rows are not worth splitting.
_MIN_ROWS = 4


class Workers(NamedTuple):
    number: int
    threads: int  # for each

    @classmethod
    def on(cls, device: torch.device) -> "Workers":
        """Share out the threads that torch may use."""
        threads = torch.get_num_threads()
        number = min(threads, _MAX_WORKERS) if device.type == "cpu" else 1
        return cls(number, threads // number)

    def map_rows(
        self, work: Work, lengths: Sequence[int], max_rows: int, max_tokens: int = MAX_BATCH_TOKENS
    ) -> list[Any]:
        """Give `work` the indices of rows of like length. Returns its result for each row, in the rows' order."""
        shared_out = min(max_rows, max(math.ceil(len(lengths) / self.number), _MIN_ROWS))
        # With the longest first, the workers finish together.
        batches = list(batches_by_length(lengths, shared_out, max_tokens))[::-1]
        results = dict(zip(chain(*batches), chain(*self._map(work, batches)), strict=True))
        return [results[row] for row in range(len(lengths))]

    def _map(self, work: Work, jobs: Sequence[list[int]]) -> list[Sequence[Any]]:
        if min(self.number, len(jobs)) < 2:
            return list(map(work, jobs))
        before = torch.get_num_threads()
        try:
            with ThreadPoolExecutor(self.number, initializer=self._limit_threads) as pool:
                return list(pool.map(work, jobs))
        finally:
            torch.set_num_threads(before)  # A worker's limit is also the default for threads that start later.

    def _limit_threads(self) -> None:
        torch.get_num_threads()  # A thread's first call applies that default, and would undo the limit.
        torch.set_num_threads(self.threads)
