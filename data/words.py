"""Words, and the crude comparisons of texts that need no language model."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

_FUNCTION_WORDS = re.compile(
    "the|and|are|was|were|not|but|for|that|this|with|from|they|their|has|have|had|can|cannot|you|his|her|its|into"
    "|there|what|where|when|who|which|would|could|does|one|most|only|because"
)


def words(text: str) -> list[str]:
    return re.findall(r"\w+(?:'\w+)*", text.lower().replace("’", "'"))


def flatten(texts: Iterable[Any]) -> str:
    """Join a row's inputs, of which one may be a list of choices."""
    return " ".join(text if isinstance(text, str) else flatten(text or ()) for text in texts)


def content_words(text: str) -> set[str]:
    """Crude stems, enough to tell whether two texts speak of the same thing."""
    return {word[:4].removesuffix("s") for word in words(text) if len(word) > 2 and not _FUNCTION_WORDS.fullmatch(word)}


def mentioned_share(fact: Mapping[str, Any], explanation: str) -> float:
    """The share of a fact's content words that the explanation has: its hypothesis phrase's, if it has one."""
    phrase = (fact["hypothesis"] or fact["premise"])["text"]
    split = content_words if content_words(phrase) else words
    wanted = set(split(phrase))
    return len(wanted.intersection(split(explanation))) / max(len(wanted), 1)


def is_copy(explanation: str, texts: Iterable[Any]) -> bool:
    """Whether the explanation is one of the texts, word for word."""
    return any(words(explanation) == words(text) for text in texts if isinstance(text, str))


def only_repeats(explanation: str, texts: Iterable[Any]) -> bool:
    """Whether the explanation has no word, articles aside, beyond those of a single one of the texts."""
    said = set(words(explanation)) - {"a", "an", "the"}
    return any(said <= set(words(text)) for text in texts if isinstance(text, str))
