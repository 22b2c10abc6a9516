"""How both views put a fact into words."""

from collections.abc import Mapping
from typing import Any

from ..epr.facts import SIDES


def verdict(fact: Mapping[str, Any]) -> str:
    """A fact's label as people should read it. With one phrase, "contradiction" only withholds support."""
    is_aligned = all(fact[side] for side in SIDES)
    return "unmatched" if fact["label"] == "contradiction" and not is_aligned else str(fact["label"])


def decides(fact: Mapping[str, Any], label: str) -> str:
    """The logic can pick a fact that leans to another label. Then the score that counted is shown too."""
    return "decides" if fact["label"] == label else f"decides, with {label} {fact['scores'][label]:.2g}"
