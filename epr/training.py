"""Training of the reasoner's three heads on cached features. The encoder stays frozen."""

import copy
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn
from tqdm.auto import tqdm
from transformers import get_linear_schedule_with_warmup

from .alignment import align, opposite
from .features import Batch
from .logic import FLOOR, sentence_scores
from .phrases import Phrases, word_starts
from .reasoner import Reasoner

logger = logging.getLogger(__name__)

TEACHER_WEIGHT = 0.3
# Hits and the total they are out of, for one batch.
Tally = tuple[int, int]


class HeadTrainer:
    """Each `fit_` method trains one head, keeps its best epoch on `validation`, and returns that score."""

    def __init__(self, reasoner: Reasoner, epochs: int, bf16: bool) -> None:
        self.reasoner, self.epochs, self.bf16 = reasoner, epochs, bf16

    def fit_tagger(self, train: Sequence[Path], validation: Sequence[Path]) -> float:
        """The score is the F1 of exact spans against the rules'."""
        tagger = self.reasoner.tagger

        def loss(batch: Batch) -> torch.Tensor:
            first = word_starts(batch["offsets"])
            return nn.functional.cross_entropy(tagger(batch["states"], batch["offsets"])[first], batch["tags"][first])

        def tally(batch: Batch) -> Tally:
            both = tagger.find(batch["states"], batch["offsets"]), Phrases.from_tags(batch["tags"], batch["offsets"])
            return _overlap(*(_keys(torch.cat([p.side[..., None], p.spans], -1), p.side > 0) for p in both))

        return self._fit("tagger", tagger, loss, tally, train, validation, 2e-3)

    def fit_aligner(self, train: Sequence[Path], validation: Sequence[Path]) -> float:
        """The score is the F1 of aligned pairs against the teacher's."""
        aligner = self.reasoner.aligner

        def loss(batch: Batch) -> torch.Tensor:
            ours, theirs, across = aligner(batch["vectors"]), batch["similarity"], opposite(batch["side"])
            ranked = [(10 * s).masked_fill(~across, -1e4)[batch["side"] > 0] for s in (ours, theirs)]
            ranking = nn.functional.cross_entropy(ranked[0], ranked[1].softmax(-1))
            return ranking + 10 * nn.functional.mse_loss(ours[across], theirs[across])

        def tally(batch: Batch) -> Tally:
            both = (align(similarity, batch["side"]) for similarity in (aligner(batch["vectors"]), batch["similarity"]))
            return _overlap(*(_keys(links, (links >= 0).all(-1)) for links in both))

        return self._fit("aligner", aligner, loss, tally, train, validation, 1e-3)

    def fit_classifier(self, train: Sequence[Path], validation: Sequence[Path], rate: float) -> float:
        """Weak supervision: the sentence label through the fuzzy logic, plus the phrase teacher. Scores accuracy."""
        classifier = self.reasoner.classifier

        def predict(batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
            scores = classifier(batch["vectors"], batch["links"])
            return scores, sentence_scores(scores, batch["links"] >= 0)

        def loss(batch: Batch) -> torch.Tensor:
            phrases, sentences = predict(batch)
            fuzzy = nn.functional.nll_loss(sentences.clamp(min=FLOOR).log(), batch["labels"])
            taught = -(batch["teacher"] * phrases.log()).sum() / batch["teacher"].sum()
            return fuzzy + TEACHER_WEIGHT * taught

        def tally(batch: Batch) -> Tally:
            return int((predict(batch)[1].argmax(-1) == batch["labels"]).sum()), len(batch["labels"])

        return self._fit("classifier", classifier, loss, tally, train, validation, rate)

    def _fit(
        self,
        name: str,
        head: nn.Module,
        loss_of: Callable[[Batch], torch.Tensor],
        tally: Callable[[Batch], Tally],
        train: Sequence[Path],
        validation: Sequence[Path],
        rate: float,
    ) -> float:
        def score() -> float:
            head.eval()
            with torch.no_grad():
                hits, totals = zip(*map(tally, self._load(validation)), strict=True)
            return sum(hits) / sum(totals)

        steps = self.epochs * len(train)
        optimizer = torch.optim.AdamW(head.requires_grad_().parameters(), rate, fused=True)
        schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
        # The starting weights compete too, so that training on a small set cannot make a head worse.
        best, best_weights = score(), copy.deepcopy(head.state_dict())
        with tqdm(total=steps, desc=f"Training the {name}", unit="batch") as progress:
            for _ in range(self.epochs):
                head.train()
                for batch in self._load(train[i] for i in torch.randperm(len(train))):
                    with torch.autocast(self.reasoner.device.type, torch.bfloat16, enabled=self.bf16):
                        loss = loss_of(batch)
                    if not loss.isfinite():
                        raise FloatingPointError(f"the {name}'s loss became {loss.item()}")
                    loss.backward()
                    nn.utils.clip_grad_norm_(head.parameters(), 1.0)
                    optimizer.step()
                    schedule.step()
                    optimizer.zero_grad()
                    progress.update()
                if (current := score()) > best:
                    best, best_weights = current, copy.deepcopy(head.state_dict())
                progress.set_postfix(validation=current)
        head.requires_grad_(False).load_state_dict(best_weights)
        logger.info("The %s scores %.4f on validation.", name, best)
        return best

    def _load(self, files: Iterable[Path]) -> Iterable[Batch]:
        for file in files:
            batch = load_file(file, device=str(self.reasoner.device))
            yield {key: value.float() if value.is_floating_point() else value for key, value in batch.items()}


def _keys(values: torch.Tensor, keep: torch.Tensor) -> set[tuple[int, ...]]:
    """The kept entries of (batch, slots, size) values, each with its row's index."""
    return set(map(tuple, torch.cat([keep.nonzero()[:, :1], values[keep]], -1).tolist()))


def _overlap(found: set[tuple[int, ...]], wanted: set[tuple[int, ...]]) -> Tally:
    return 2 * len(found & wanted), len(found) + len(wanted)
