"""The pipeline's result."""

from collections.abc import Mapping, Sequence
from typing import Any

from .markup import record_html
from .style import STYLE


class Record(dict[str, Any]):
    """A dict of plain values that also knows how to show itself in a notebook.

    Attributes:
        inputs: The texts that were explained, by role.
        word_attention: Each word of the explanation, with its attention to each fact.
    """

    inputs: Mapping[str, Any] = {}
    word_attention: Sequence[tuple[str, list[float]]] = ()

    def _repr_html_(self) -> str:
        return f'<style>{STYLE}</style><div class="memt5">{record_html(self)}</div>'
