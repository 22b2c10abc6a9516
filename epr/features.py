"""What the frozen encoder and the teachers make of each training batch, computed once and kept on disk."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tqdm.auto import tqdm
from transformers import PreTrainedTokenizerFast

from .alignment import pick
from .logic import LABELS
from .phrases import Phrases, span_means
from .reasoner import Reasoner, reasoner_inputs
from .rules import PhraseRules
from .teachers import phrase_labels, phrase_similarity, rule_tags
from .tokens import Pair, Tokens, batches_by_length, encode_pairs, pad

Batch = dict[str, torch.Tensor]
Rows = Mapping[str, list[Any]]


class FeatureCache:
    """Turns a `Dataset` with `premise`, `hypothesis` and `label` into one file a batch. Finished files are reused."""

    def __init__(self, reasoner: Reasoner, tokenizer: PreTrainedTokenizerFast, folder: Path, bf16: bool) -> None:
        self.reasoner, self.tokenizer, self.folder, self.bf16 = reasoner, tokenizer, folder, bf16

    def for_phrases(self, name: str, rows: Any, rules: PhraseRules, embedder: Any) -> list[Path]:
        """Batches for the tagger and the aligner."""

        def featurize(pairs: list[Pair], batch: Rows) -> Batch:
            tokens, states, offsets = self._encode(pairs)
            sides = zip(rules(batch["premise"]), rules(batch["hypothesis"]), strict=True)
            tags = pad([rule_tags(row, spans) for row, spans in zip(tokens, sides, strict=True)]).to(offsets.device)
            phrases = Phrases.from_tags(tags, offsets)
            return {
                "states": states.half(),
                "offsets": offsets,
                "tags": tags,
                "vectors": span_means(phrases.members, states).half(),
                "side": phrases.side,
                "similarity": phrase_similarity(embedder, pairs, phrases),
            }

        return self._write(name, rows, featurize)

    def for_labels(self, name: str, rows: Any) -> list[Path]:
        """Batches for the classifier, over the phrases and links that the other two heads find."""

        def featurize(pairs: list[Pair], batch: Rows) -> Batch:
            _, states, offsets = self._encode(pairs)
            phrases, vectors, links = self.reasoner.link(states, offsets)
            labels = torch.tensor([LABELS.index(label) for label in batch["label"]])
            aligned = (links >= 0).all(-1).cpu()
            owners, spans = aligned.nonzero()[:, 0], pick(phrases.spans, links).cpu()[aligned]
            texts = [
                (pairs[i][0][slice(*p)], pairs[i][1][slice(*h)])
                for i, (p, h) in zip(owners.tolist(), spans.tolist(), strict=True)
            ]
            teacher = torch.zeros(*aligned.shape, 3)
            teacher[aligned] = phrase_labels(self.reasoner.cross_encoder, self.tokenizer, texts, labels[owners])
            return {"vectors": vectors.half(), "links": links, "teacher": teacher, "labels": labels}

        return self._write(name, rows, featurize)

    def _encode(self, pairs: list[Pair]) -> tuple[list[Tokens], torch.Tensor, torch.Tensor]:
        tokens = encode_pairs(self.tokenizer, pairs)
        ids, mask, offsets = reasoner_inputs(tokens, self.reasoner.device)
        return tokens, self.reasoner.encode(ids, mask), offsets

    def _write(self, name: str, rows: Any, featurize: Callable[[list[Pair], Rows], Batch]) -> list[Path]:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.reasoner.eval()
        files: list[Path] = []
        autocast = torch.autocast(self.reasoner.device.type, torch.bfloat16, enabled=self.bf16)
        with tqdm(total=len(rows), desc=f"Encoding {name}", unit="pair") as progress, torch.no_grad(), autocast:
            for window in rows.iter(4096):
                pairs = list(zip(window["premise"], window["hypothesis"], strict=True))
                lengths = [len(tokens.ids) for tokens in encode_pairs(self.tokenizer, pairs)]
                for indices in batches_by_length(lengths, max_rows=128):
                    files.append(file := self.folder / f"{name}-{len(files)}.safetensors")
                    if not file.exists():
                        batch = {column: [values[i] for i in indices] for column, values in window.items()}
                        tensors = featurize([pairs[i] for i in indices], batch)
                        save_file({key: value.contiguous() for key, value in tensors.items()}, f"{file}.part")
                        Path(f"{file}.part").replace(file)
                    progress.update(len(indices))
        return files
