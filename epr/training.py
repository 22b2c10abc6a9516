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
from .logic import ENTAILMENT, FLOOR, sentence_scores
from .phrases import Phrases, word_starts
from .reasoner import CROSS, Reasoner

logger = logging.getLogger(__name__)

# With phrase labels, the aligner learns to put a phrase's matches above UNALIGNED, and its other similarities below.
# A somewhat lower floor at inference gives a better phrase F on validation.
UNALIGNED, ALIGNMENT_FLOOR = 0.4, 0.3
# One clash among many facts leaves entailment's geometric mean high. Raising the scores to this power in the loss lets
# that count as certain, so that the classifier need not blame the other facts too.
SHARPNESS = 3
SPARE_WEIGHT = 0.3
MIN_CALIBRATION_ROWS = 200
# Hits and the total they are out of, for one batch.
Tally = tuple[int, int]


class HeadTrainer:
    """Each `fit_` method trains one head, keeps its best epoch on `validation`, and returns that score."""

    def __init__(self, reasoner: Reasoner, epochs: int, bf16: bool) -> None:
        self.reasoner, self.epochs, self.bf16 = reasoner, epochs, bf16

    def fit_tagger(self, train: Sequence[Path], validation: Sequence[Path]) -> float:
        """The score is the F1 of exact spans against the teacher's."""
        tagger = self.reasoner.tagger

        def loss(batch: Batch) -> torch.Tensor:
            first = word_starts(batch["offsets"])
            return nn.functional.cross_entropy(tagger(batch["states"], batch["offsets"])[first], batch["tags"][first])

        def tally(batch: Batch) -> Tally:
            both = tagger.find(batch["states"], batch["offsets"]), Phrases.from_tags(batch["tags"], batch["offsets"])
            return _overlap(*(_keys(torch.cat([p.side[..., None], p.spans], -1), p.side > 0) for p in both))

        return self._fit("tagger", tagger, loss, tally, train, validation, 2e-3)

    def fit_aligner(self, train: Sequence[Path], validation: Sequence[Path]) -> float:
        """The score is the F1 of aligned pairs against the teacher's: a similarity, or labelled `partners`."""
        aligner = self.reasoner.aligner
        assert aligner is not None

        def loss(batch: Batch) -> torch.Tensor:
            ours, across, real = aligner(batch["vectors"]), opposite(batch["side"]), batch["side"] > 0
            ranked = (10 * ours).masked_fill(~across, -1e4)[real]
            if "partners" in batch:
                # Staying unaligned competes as one more choice.
                wanted = batch["partners"][real]
                wanted = torch.cat([wanted, ~wanted.any(-1, keepdim=True)], -1).float()
                choices = nn.functional.pad(ranked, (0, 1), value=10 * UNALIGNED)
                return nn.functional.cross_entropy(choices, wanted / wanted.sum(-1, keepdim=True))
            theirs = batch["similarity"]
            ranking = nn.functional.cross_entropy(ranked, (10 * theirs).masked_fill(~across, -1e4)[real].softmax(-1))
            return ranking + 10 * nn.functional.mse_loss(ours[across], theirs[across])

        def tally(batch: Batch) -> Tally:
            theirs = batch["partners"].float() if "partners" in batch else batch["similarity"]
            both = (align(s, batch["side"], self.reasoner.alignment_floor) for s in (aligner(batch["vectors"]), theirs))
            return _overlap(*(_keys(links, (links >= 0).all(-1)) for links in both))

        return self._fit("aligner", aligner, loss, tally, train, validation, 1e-3)

    def fit_classifier(self, train: Sequence[Path], validation: Sequence[Path], rate: float) -> float:
        """The sentence's target through the fuzzy logic, plus what teaches phrases. The score is accuracy."""

        def loss(batch: Batch) -> torch.Tensor:
            phrases, sentences = self._predict(batch)
            logits, sides = sentences.clamp(min=FLOOR).log(), batch["links"] >= 0
            if self.reasoner.settings["phrase_vectors"] != CROSS:
                return nn.functional.cross_entropy(logits, batch["target"])
            taught = -(batch["teacher"] * phrases.log()).sum() / sides.all(-1).sum()
            # A phrase that only the premise has cannot keep the hypothesis from following.
            spare = -(phrases[..., ENTAILMENT].log() * (sides[..., 0] & ~sides[..., 1])).sum() / sides.any(-1).sum()
            return nn.functional.cross_entropy(SHARPNESS * logits, batch["target"]) + taught + SPARE_WEIGHT * spare

        def tally(batch: Batch) -> Tally:
            return int((self._predict(batch)[1].argmax(-1) == batch["labels"]).sum()), len(batch["labels"])

        return self._fit("classifier", self.reasoner.classifier, loss, tally, train, validation, rate)

    @torch.no_grad()
    def calibrate(self, validation: Sequence[Path]) -> None:
        """Set the temperature under which the validation labels are likeliest, if there are enough of them."""
        self.reasoner.eval()
        rows = [(self._predict(batch)[1], batch["labels"]) for batch in self._load(validation)]
        if sum(len(labels) for _, labels in rows) >= MIN_CALIBRATION_ROWS:
            scores, labels = map(torch.cat, zip(*rows, strict=True))
            self.reasoner.settings["temperature"] = min(
                (step / 20 for step in range(4, 61)),
                key=lambda temperature: float(nn.functional.cross_entropy(scores.log() / temperature, labels)),
            )

    def _predict(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        scores = self.reasoner.classifier(batch["vectors"], batch["gist"], batch["links"])
        return scores, sentence_scores(scores, batch["links"] >= 0)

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
