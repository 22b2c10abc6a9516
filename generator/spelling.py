"""Stand-ins for words that T5's vocabulary cannot spell, such as "piñata", "x<5" or "東京".

The generator reads and writes a rare ordinary word in the place of each, and the original is put back afterwards.
"""

import re
from collections.abc import Sequence

from transformers import PreTrainedTokenizerFast

from ..epr.tokens import Tokens

# A run of non-spaces without the punctuation around it, or the "'s" after it.
_CHUNK = re.compile(r"""[^\s"'“”‘’(\[.,;:!?]\S*?(?=(?:['’]s)?["'“”‘’)\].,;:!?]*(?!\S))""")
_OPENING = r"""[(\[“‘]|(?<!\S)["']"""


class Speller:
    def __init__(self, tokenizer: PreTrainedTokenizerFast) -> None:
        vocabulary = tokenizer.get_vocab()
        self.alphabet = {token for token in vocabulary if len(token) == 1} - {"▁"} | {" ", "\n", "\t"}
        rarest_first = sorted((t for t in vocabulary if re.fullmatch("▁[A-Z][a-z]{4,}", t)), key=vocabulary.get)[::-1]
        self.stand_in_ids = {token[1:]: vocabulary[token] for token in rarest_first}

    def stand_ins(self, texts: Sequence[str]) -> dict[str, str]:
        """Map each unspellable word of one row to a word that the row does not contain."""
        joined = " ".join(texts)
        if self.alphabet.issuperset(joined):
            return {}
        words = dict.fromkeys(word for word in _CHUNK.findall(joined) if not self.alphabet.issuperset(word))
        lowered = joined.lower()
        # There are more stand-ins than a pair within the token limit has words.
        return dict(zip(words, (word for word in self.stand_in_ids if word.lower() not in lowered), strict=False))

    @staticmethod
    def blank(text: str, stand_ins: dict[str, str]) -> str:
        """Reduce each such word to one token at its end, leaving all other characters in place."""
        return _replace(text, {word: "A".rjust(len(word)) for word in stand_ins})

    def fill(self, tokens: Tokens, texts: Sequence[str], stand_ins: dict[str, str]) -> None:
        """Put the stand-ins' ids in the places that `blank` left."""
        if not stand_ins:
            return
        for side, text in enumerate(texts, 1):
            for match in _CHUNK.finditer(text):
                if match[0] in stand_ins:
                    position = next(
                        i for i, (s, _, end, _) in enumerate(tokens.offsets) if s == side and end >= match.end()
                    )
                    tokens.ids[position] = self.stand_in_ids[stand_ins[match[0]]]
                    tokens.offsets[position] = (side, *match.span(), 0)

    @staticmethod
    def substitute(text: str, stand_ins: dict[str, str]) -> str:
        # The space makes a stand-in one token even after a bracket.
        return _replace(text, {word: f" {stand_in}" for word, stand_in in stand_ins.items()})

    @staticmethod
    def restore(text: str, stand_ins: dict[str, str]) -> str:
        if not stand_ins:
            return text
        originals = {stand_in.lower(): word for word, stand_in in stand_ins.items()}
        pattern = rf"(?:({_OPENING}) )?({'|'.join(sorted(originals, key=len, reverse=True))})"
        return re.sub(pattern, lambda m: (m[1] or "") + originals[m[2].lower()], text, flags=re.IGNORECASE | re.ASCII)


def _replace(text: str, replacements: dict[str, str]) -> str:
    return _CHUNK.sub(lambda match: replacements.get(match[0], match[0]), text) if replacements else text
