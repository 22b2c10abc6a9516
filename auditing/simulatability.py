"""Whether a judge can tell the model's label from its explanation (Hase et al. 2020)."""

from collections.abc import Callable, Sequence

import numpy as np

from ..evaluation.bootstrap import RESAMPLES
from .helpers import VIEWS, Lesson
from .rates import Section, rate, skipped
from .subject import Case

Guess = Callable[[Sequence[Lesson], str], Sequence[str | None]]


def simulatability(cases: Sequence[Case], judge: Guess) -> Section:
    shown = [Lesson(case.pair, "", case.explanation) for case in cases]
    guesses = [judge(shown, view) for view in VIEWS]
    alone, pair, both = np.array(guesses) == np.array([case.label for case in cases])
    return {
        "measures": "labels that the judge recovers from the explanation alone; higher is better",
        **rate(alone),
        "from_pair": rate(pair) | {"measures": "labels that it recovers from the pair alone"},
        "from_both": rate(both) | {"measures": "labels that it recovers from both"},
        "las": leakage_adjusted(alone, both.astype(int) - pair),
        "examples": [
            {"original": case.shown(), "change": f"the judge read it as {guess}"}
            for case, guess in zip(cases, guesses[0], strict=True)
            if guess != case.label
        ],
    }


def leakage_adjusted(leaks: np.ndarray, gains: np.ndarray) -> Section:
    """The mean of two groups' mean gains: the explanations that give the label away, and the others."""
    groups = gains[leaks], gains[~leaks]
    if not all(map(len, groups)):
        return skipped("both explanations that give the label away and ones that do not")
    random = np.random.default_rng(0)
    samples = [np.mean([random.choice(group, len(group)).mean() for group in groups]) for _ in range(RESAMPLES)]
    return {
        "measures": "leakage-adjusted simulatability, from -1 to 1",
        "score": float(np.mean([group.mean() for group in groups])),
        "n": len(gains),
        "interval": np.percentile(samples, [2.5, 97.5]).tolist(),
    }
