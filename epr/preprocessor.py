"""The reasoner on its own, as a `datasets.map` preprocessor."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import multiprocess
import torch
from safetensors import safe_open
from transformers import PreTrainedTokenizerFast
from transformers.initialization import no_init_weights
from transformers.utils import cached_file

from ..data.columns import Columns
from ..engine.twin import Engine
from ..starter.cache import locate
from .facts import SIDES
from .logic import LABELS
from .reasoner import Reasoner, reasoner_inputs
from .tokens import Pair, Tokens, check_pair, check_tokens, encode_pairs, load_tokenizer

_PREFIX = "reasoner."


class PhraseReasoner:
    """A batched `datasets.map` preprocessor that adds `facts` and `predicted_label`.

    Args:
        columns: Column names that are not the usual ones, as for `--columns`.
        precision: As for the pipeline.

    >>> rows = rows.map(PhraseReasoner.from_pretrained(), batched=True)  # doctest: +SKIP
    """

    def __init__(
        self,
        model: Reasoner,
        tokenizer: PreTrainedTokenizerFast,
        max_tokens: int,
        batch_size: int = 64,
        columns: str | Mapping[str, Any] | None = None,
        precision: str | None = None,
    ) -> None:
        self.engine, self.tokenizer, self.max_tokens = Engine(model.eval(), precision), tokenizer, max_tokens
        self.batch_size, self.columns = batch_size, columns

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str] | None = None,
        device: str | torch.device = "cpu",
        revision: str | None = None,
        **options: Any,
    ) -> "PhraseReasoner":
        """Load only the reasoner of a checkpoint, by default the starter's. `options` go to the constructor."""
        source = locate(name)

        def fetch(file: str) -> Path:
            return Path(cached_file(source, file, revision=revision))

        settings = json.loads(fetch("config.json").read_bytes()).get("reasoner")
        if not settings:
            raise ValueError(f"{source} has no reasoner: only MemT5 checkpoints for NLI do")
        with safe_open(fetch("model.safetensors"), "pt") as weights:
            names = [key for key in weights.keys() if key.startswith(_PREFIX)]  # noqa: SIM118
            model = _build(settings, {key.removeprefix(_PREFIX): weights.get_tensor(key).float() for key in names})
        max_tokens = json.loads(fetch("processor_config.json").read_bytes())["max_tokens"]
        return cls(model.to(device), load_tokenizer(source, "epr", revision=revision), max_tokens, **options)

    @property
    def model(self) -> Any:
        return self.engine.model

    def __call__(self, batch: Mapping[str, Sequence[str]]) -> dict[str, list[Any]]:
        columns, header = Columns(self.columns), tuple(batch)
        premises, hypotheses = (batch[columns.find(role, header)[0]] for role in columns.layout(header, SIDES))
        if isinstance(premises, str):
            raise ValueError("the reasoner takes batches: rows.map(reasoner, batched=True)")
        pairs = list(zip(premises, hypotheses, strict=True))
        tokens = [self._encode(pair) for pair in pairs]

        def find(indices: list[int]) -> list[tuple[Any, int]]:
            with self.engine.running() as model:
                facts = model(*reasoner_inputs([tokens[i] for i in indices], self.engine.device))
            labels = facts.sentence_scores().argmax(-1).tolist()
            return list(zip(facts.to_dicts([pairs[i] for i in indices]), labels, strict=True))

        found = self.engine.workers.map_rows(find, [len(row.ids) for row in tokens], self.batch_size)
        return {"facts": [facts for facts, _ in found], "predicted_label": [LABELS[label] for _, label in found]}

    def _encode(self, pair: Pair) -> Tokens:
        try:
            check_pair(pair)
            [tokens] = encode_pairs(self.tokenizer, [pair])
            check_tokens(tokens, self.max_tokens)
        except ValueError as error:
            raise ValueError(f"{error}, in the row {pair!r:.120}") from None
        return tokens

    def __getstate__(self) -> dict[str, Any]:
        """`datasets` hashes this state to find its cache, so it holds the weights, the settings and the code."""
        folders = Path(__file__).parent, Path(__file__).parents[1] / "engine"
        return {
            **self.__dict__,
            "engine": (self.model.settings, self.model.device, dict(self.model.state_dict()), self.engine.precision),
            "code": [file.read_bytes() for folder in folders for file in sorted(folder.glob("*.py"))],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if multiprocess.parent_process() is not None:
            # A forked worker hangs if it enters the thread pool that it inherited.
            torch.set_num_threads(1)
        del state["code"]
        settings, device, weights, precision = state["engine"]
        self.__dict__.update(state, engine=Engine(_build(settings, weights).to(device), precision))


def _build(settings: Mapping[str, Any], weights: Mapping[str, torch.Tensor]) -> Reasoner:
    with no_init_weights():
        model = Reasoner(settings)
    model.load_state_dict(weights, assign=True)
    return model.eval()
