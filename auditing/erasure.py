"""Takes away what a model says that it relies on: its deciding phrases, its memories, or its explanations."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from ..epr.facts import SIDES, deciding_fact
from ..evaluation.probes import probe_labels
from ..evaluation.steering import with_swapped_facts, with_swapped_templates
from .rates import Section, rate, skipped
from .subject import Case, Pair, Subject

Fact = Mapping[str, Any]
# Stands for a text of which nothing is left.
_NOTHING = "..."


def erasure(subject: Subject, cases: Sequence[Case]) -> Section:
    explain = subject.pipeline
    if explain is not None and explain.model.selector is not None:
        return _explanations(explain, cases)
    if not all(case.record.get("decided_by") == "facts" for case in cases):
        return skipped("records with facts, as memt5's have")
    return _phrases(subject, cases) | (_memories(explain, cases) if explain else {})


def _phrases(subject: Subject, cases: Sequence[Case]) -> Section:
    # Entailment rests on all facts alike, and still holds without one.
    cases = [case for case in cases if case.label != "entailment" and len(case.record["facts"]) > 1]
    deciding = [case.record["facts"][deciding_fact(case.record)] for case in cases]
    others = [
        Random(repr(tuple(case.pair))).choice([fact for fact in case.record["facts"] if fact is not own])
        for case, own in zip(cases, deciding, strict=True)
    ]

    def trial(edit: Any, facts: Sequence[Fact], labels_only: bool = True) -> list[tuple[Case, Case]]:
        pairs = [edit(case.pair, fact) for case, fact in zip(cases, facts, strict=True)]
        answers = subject.cases(pairs, "Erasure", labels_only)
        return [(case, answers[pair]) for case, pair in zip(cases, pairs, strict=True) if pair in answers]

    def holds(trials: list[tuple[Case, Case]], when: str) -> Section:
        needs = "a neutral or contradictory pair with two facts"
        held = rate((case.label == new.label for case, new in trials), needs)
        return {"measures": f"neutral and contradictory pairs that keep their label {when}", **held}

    removed = trial(remove, deciding, labels_only=False)
    return {
        **holds(removed, "without the deciding phrases"),
        "remove_random": holds(trial(remove, others), "without those of another fact"),
        "keep_deciding": holds(trial(keep_only, deciding), "with only the deciding phrases"),
        "keep_random": holds(trial(keep_only, others), "with only those of another fact"),
        "examples": [
            {"original": case.shown(), "changed": new.shown(), "change": "deciding phrases removed"}
            for case, new in removed
            if case.label == new.label
        ],
    }


def remove(pair: Pair, fact: Fact) -> Pair:
    def without(text: str, phrase: Fact | None) -> str:
        return " ".join((text[: phrase["start"]] + text[phrase["end"] :]).split()) or _NOTHING if phrase else text

    return Pair(*(without(text, fact[side]) for text, side in zip(pair, SIDES, strict=True)))


def keep_only(pair: Pair, fact: Fact) -> Pair:
    """An unaligned phrase is about the whole of the other text, which therefore stays."""
    return Pair(*(fact[side]["text"] if fact[side] else text for text, side in zip(pair, SIDES, strict=True)))


def _memories(explain: Any, cases: Sequence[Case]) -> Section:
    model, found = explain.model, {}
    swaps = {
        "swap_facts": (model.factual_memory, with_swapped_facts, "the facts of another pair with the same label"),
        "swap_templates": (model.template_memory, with_swapped_templates, "the templates of a pair with another label"),
    }
    for name, (memory, swap, given) in swaps.items():
        texts = swap(explain, [case.record for case in cases]) if memory is not None else []
        changed = (text != case.explanation for text, case in zip(texts, cases, strict=False) if text is not None)
        found[name] = {
            "measures": f"explanations that change, given {given}",
            **rate(changed, "that memory, and a pair to swap with"),
        }
    return found


def _explanations(explain: Any, cases: Sequence[Case]) -> Section:
    """NILE's probes (Kumar and Talukdar 2020)."""
    probed = probe_labels(explain, [case.pair for case in cases])

    def holds(probe: str, when: str) -> Section:
        kept = rate(label == case.label for label, case in zip(probed[probe], cases, strict=True))
        return {"measures": f"pairs that keep their label {when}", **kept}

    return {
        **holds("shuffled", "with other pairs' explanations"),
        "pair_only": holds("pair only", "with blank explanations"),
        "explanations_only": holds("explanations only", "with the pair blanked"),
        "examples": [],
    }
