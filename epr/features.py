"""What the frozen encoder and the teachers make of each training batch, computed once and kept on disk."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tqdm.auto import tqdm
from transformers import PreTrainedTokenizerFast

from .alignment import pick
from .facts import Facts
from .logic import LABELS
from .phrase_labels import labelled_facts, link_labels, partners
from .phrases import Phrases, span_means
from .reasoner import Reading, Reasoner, reasoner_inputs
from .rules import PhraseRules
from .teachers import phrase_labels, phrase_similarity, rule_tags
from .tokens import Pair, batches_by_length, encode_pairs, pad

Batch = dict[str, torch.Tensor]
Rows = Mapping[str, list[Any]]
# The `facts` of a file of phrase labels, by the hash of their pair.
PhraseLabels = Mapping[int, Any]

# The weights, beside the sentence label's 1, of the cross-encoder's view of two phrases and of a given phrase label.
TAUGHT_WEIGHT, GIVEN_WEIGHT = 0.3, 0.7
# A new classifier's sentence target is this much the cross-encoder's own, whose skill goes beyond the training rows.
OPINION_SHARE = 0.9


class FeatureCache:
    """Turns a `Dataset` of `premise`, `hypothesis`, `label` and `pair` into a file a batch, or reuses that file."""

    def __init__(self, reasoner: Reasoner, tokenizer: PreTrainedTokenizerFast, folder: Path, bf16: bool) -> None:
        self.reasoner, self.tokenizer, self.folder, self.bf16 = reasoner, tokenizer, folder, bf16

    def for_rules(self, name: str, rows: Any, rules: PhraseRules, embedder: Any) -> list[Path]:
        """Batches that teach the tagger the rules' phrases and, given an embedder, the aligner its similarity."""

        def featurize(pairs: list[Pair], batch: Rows) -> Batch:
            spans = zip(rules(batch["premise"]), rules(batch["hypothesis"]), strict=True)
            features, phrases = self._tagged(pairs, list(spans))
            return features | ({"similarity": phrase_similarity(embedder, pairs, phrases)} if embedder else {})

        return self._write(name, rows, featurize)

    def for_labelled_phrases(self, name: str, rows: Any, labels: PhraseLabels) -> list[Path]:
        """Batches that teach the tagger and the aligner from phrase labels, which each row must have."""

        def featurize(pairs: list[Pair], batch: Rows) -> Batch:
            given = self._given(pairs, batch, labels)
            features, phrases = self._tagged(pairs, given.spans.transpose(1, 2).tolist())
            return features | {"partners": partners(phrases, given)}

        return self._write(name, rows, featurize)

    def for_labels(self, name: str, rows: Any, is_new: bool, labels: PhraseLabels) -> list[Path]:
        """Batches for the classifier, over the phrases and links that the other two heads find.

        Phrase labels teach the rows that have them. Only if there are none, a cross-encoder teaches all rows.
        """

        def featurize(pairs: list[Pair], batch: Rows) -> Batch:
            inputs = reasoner_inputs(encode_pairs(self.tokenizer, pairs), self.reasoner.device)
            states, opinion = self.reasoner.encode(*inputs)
            reading = self.reasoner.read(states, *inputs)
            gold = torch.tensor([LABELS.index(label) for label in batch["label"]])
            target = torch.nn.functional.one_hot(gold, len(LABELS)).float()
            if is_new and opinion is not None:
                target = target.lerp(opinion.cpu(), OPINION_SHARE)
            if labels or opinion is None:
                teacher = GIVEN_WEIGHT * link_labels(reading.phrases, reading.links, self._given(pairs, batch, labels))
            else:
                teacher = TAUGHT_WEIGHT * self._taught(pairs, reading, gold)
            features = {"vectors": reading.vectors.half(), "gist": reading.gist.half(), "links": reading.links}
            return features | {"teacher": teacher, "target": target, "labels": gold}

        return self._write(name, rows, featurize)

    def _tagged(self, pairs: list[Pair], spans: list[Any]) -> tuple[Batch, Phrases]:
        tokens = encode_pairs(self.tokenizer, pairs)
        ids, mask, offsets = reasoner_inputs(tokens, self.reasoner.device)
        states, _ = self.reasoner.encode(ids, mask, offsets)
        tags = pad([rule_tags(row, sides) for row, sides in zip(tokens, spans, strict=True)]).to(offsets.device)
        phrases = Phrases.from_tags(tags, offsets)
        vectors = {"vectors": span_means(phrases.members, states).half(), "side": phrases.side}
        return {"states": states.half(), "offsets": offsets, "tags": tags, **vectors}, phrases

    def _given(self, pairs: list[Pair], batch: Rows, labels: PhraseLabels) -> Facts:
        given = labelled_facts(pairs, [labels.get(key, [[None, None, None]]) for key in batch["pair"]])
        return Facts(*(tensor.to(self.reasoner.device) for tensor in given))

    def _taught(self, pairs: list[Pair], reading: Reading, gold: torch.Tensor) -> torch.Tensor:
        aligned = (reading.links >= 0).all(-1).cpu()
        owners, spans = aligned.nonzero()[:, 0], pick(reading.phrases.spans, reading.links).cpu()[aligned]
        texts = [
            (pairs[i][0][slice(*p)], pairs[i][1][slice(*h)])
            for i, (p, h) in zip(owners.tolist(), spans.tolist(), strict=True)
        ]
        teacher = torch.zeros(*aligned.shape, 3)
        teacher[aligned] = phrase_labels(self.reasoner.encoder, self.tokenizer, texts, gold[owners])
        return teacher

    def _write(self, name: str, rows: Any, featurize: Callable[[list[Pair], Rows], Batch]) -> list[Path]:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.reasoner.eval()
        files: list[Path] = []
        autocast = torch.autocast(self.reasoner.device.type, torch.bfloat16, enabled=self.bf16)
        with tqdm(total=len(rows), desc=f"Encoding {name}", unit="pair") as progress, torch.no_grad(), autocast:
            for window in rows.iter(4096):
                pairs = list(zip(window["premise"], window["hypothesis"], strict=True))
                lengths = [len(tokens.ids) for tokens in encode_pairs(self.tokenizer, pairs)]
                for indices in batches_by_length(lengths, max_rows=64):
                    files.append(file := self.folder / f"{name}-{len(files)}.safetensors")
                    if not file.exists():
                        batch = {column: [values[i] for i in indices] for column, values in window.items()}
                        tensors = featurize([pairs[i] for i in indices], batch)
                        save_file({key: value.contiguous() for key, value in tensors.items()}, f"{file}.part")
                        Path(f"{file}.part").replace(file)
                    progress.update(len(indices))
        return files
