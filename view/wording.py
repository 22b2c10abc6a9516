"""How both views put a fact into words."""

from collections.abc import Mapping
from typing import Any


def decides(fact: Mapping[str, Any], label: str) -> str:
    """The logic can pick a fact that leans to another label. Then the score that counted is shown too."""
    return "decides" if fact["label"] == label else f"decides, with {label} {fact['scores'][label]:.2g}"
