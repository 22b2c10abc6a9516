"""The fuzzy logic that turns phrase labels into a sentence label."""

import math

import torch

LABELS = ("entailment", "neutral", "contradiction")
ENTAILMENT, NEUTRAL, CONTRADICTION = range(3)
# No phrase score is below this, which keeps the geometric mean and its gradient finite.
FLOOR = math.exp(-12)


def sentence_scores(scores: torch.Tensor, sides: torch.Tensor) -> torch.Tensor:
    """Induce (batch, 3) label probabilities from (batch, facts, 3) phrase scores.

    `sides` (batch, facts, 2) says whether a fact has a premise phrase and a hypothesis phrase; padding has neither.

        entailment    = geometric mean of P(entailment) over all facts
        contradiction = max of P(contradiction) over aligned facts
        neutral       = max of P(neutral) over all facts * (1 - contradiction)
    """
    scores, real = scores.float().clamp(min=FLOOR), sides.any(-1)
    entailment = ((scores[..., ENTAILMENT].log() * real).sum(-1) / real.sum(-1).clamp(min=1)).exp()
    contradiction = (scores[..., CONTRADICTION] * sides.all(-1)).amax(-1)
    neutral = (scores[..., NEUTRAL] * real).amax(-1) * (1 - contradiction)
    induced = torch.stack([entailment, neutral, contradiction], -1)
    return induced / induced.sum(-1, keepdim=True)


def decisiveness(scores: torch.Tensor, sides: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
    """Rate (batch, facts) how far each fact decides `label`, from 0 to 1; -1 for a fact that cannot.

    For contradiction and neutral, the deciding fact is the one that the formula's max picks. Entailment needs every
    fact, so its deciding fact is the weakest aligned link.
    """
    label = label[:, None]
    own = scores.gather(-1, label[..., None].expand(-1, scores.shape[1], 1)).squeeze(-1)
    eligible = torch.where(label == NEUTRAL, sides.any(-1), sides.all(-1))
    return torch.where(label == ENTAILMENT, 1 - own, own).masked_fill(~eligible, -1)
