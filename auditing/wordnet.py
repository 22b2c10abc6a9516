"""Antonyms, word lists and likely parts of speech, from WordNet 3's database files."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

NOUN, VERB, ADJECTIVE, ADVERB = PARTS = ("noun", "verb", "adj", "adv")
NEEDS = "WordNet: install Debian's wordnet-base, or name the folder with data.noun in --wordnet or WNSEARCHDIR"
_SENSE_TYPES = dict(zip("12345", (*PARTS, ADJECTIVE), strict=True))
_ENDINGS = {
    NOUN: [("s", ""), ("es", ""), ("ies", "y"), ("men", "man")],
    VERB: [("s", ""), ("es", ""), ("ies", "y"), ("ed", ""), ("ed", "e"), ("ing", ""), ("ing", "e")],
}
# WordNet has rare senses of these, such as "in" for inch and "are" for a unit of area.
_FUNCTION_WORDS = """a an the is are am was were be been being has have had do does did can will may might must he it i
his its in on at as by or so no not there who why while out up down over off one two three some all any than""".split()  # noqa: SIM905


class WordNet:
    def __init__(self, folder: Path) -> None:
        self.lemmas: dict[str, set[str]] = {part: set() for part in PARTS}
        self.opposites: dict[str, set[str]] = defaultdict(set)
        self.irregular: dict[tuple[str, str], str] = {}
        for part in PARTS:
            self._read_synsets(folder / f"data.{part}", part)
            self.irregular |= {(form, part): lemma for form, lemma, *_ in _lines(folder / f"{part}.exc")}
        self.uses: Counter[tuple[str, str]] = Counter()
        for sense, _, count in _lines(folder / "cntlist.rev"):
            lemma, _, kind = sense.partition("%")
            self.uses[lemma, _SENSE_TYPES[kind[0]]] += int(count)

    def _read_synsets(self, file: Path, part: str) -> None:
        synsets, links = {}, []
        for offset, _, _, size, *rest in _lines(file):
            count = 2 * int(size, 16)
            synsets[offset] = names = [name.partition("(")[0].lower() for name in rest[:count:2]]
            self.lemmas[part].update(names)
            pointers = rest[count + 1 : count + 1 + 4 * int(rest[count])]
            for symbol, target, ends in zip(pointers[::4], pointers[1::4], pointers[3::4], strict=True):
                if symbol == "!":
                    links.append((names[int(ends[:2], 16) - 1], target, int(ends[2:], 16) - 1))
        for word, target, index in links:
            self.opposites[word].add(synsets[target][index].replace("_", " "))

    def antonyms(self, word: str) -> list[str]:
        """Those of the word as it stands: an inflected one has none, unless WordNet lists it."""
        return [] if word in _FUNCTION_WORDS else sorted(self.opposites.get(word, ()))

    def word_list(self, part: str) -> list[str]:
        """The plain words that WordNet's tagged texts use mostly as this part of speech."""
        words = {word for word, kind in self.uses if kind == part and word.isalpha()}
        return sorted(word for word in words if self.part_of_speech(word) == part)

    def part_of_speech(self, word: str) -> str | None:
        """The commonest one of a lower-case word, whatever its context. None for a function word or an unknown one."""
        if word in _FUNCTION_WORDS:
            return None
        readings = [(lemma, part) for part in PARTS for lemma in self._stems(word, part) if lemma in self.lemmas[part]]
        return max(readings, key=self.uses.__getitem__)[1] if readings else None

    def _stems(self, word: str, part: str) -> list[str]:
        regular = [word.removesuffix(end) + new for end, new in _ENDINGS.get(part, ()) if word.endswith(end)]
        return [word, self.irregular.get((word, part), word), *regular]


def find_wordnet(folder: str | os.PathLike[str] | None) -> WordNet | None:
    """None if no folder is named, and Debian's is absent."""
    named = folder or os.environ.get("WNSEARCHDIR")
    path = Path(named or "/usr/share/wordnet")
    if (path / "data.noun").exists():
        return _load(path)
    if named:
        raise FileNotFoundError(f"{path} is not WordNet's database folder: it has no data.noun")
    return None


_load = cache(WordNet)


def _lines(file: Path) -> Iterator[list[str]]:
    """Each line's fields. The licence at the top is indented, and a gloss follows a bar."""
    lines = file.read_text(encoding="utf-8").splitlines()
    return (line.partition(" | ")[0].split() for line in lines if line and not line.startswith(" "))
