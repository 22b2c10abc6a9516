"""How far a model's text follows its facts: `python benchmarks/facts.py NLI_FILE [MODEL]`."""

import sys
from collections.abc import Iterable, Sequence
from random import Random
from typing import Any

import memt5
from memt5.data.options import ReadOptions
from memt5.data.reader import Reader
from memt5.data.words import is_copy, mentioned_share, only_repeats
from memt5.epr.facts import SIDES, deciding_fact
from memt5.evaluation.bootstrap import compare_sacrebleu
from memt5.evaluation.steering import unmentioned_fact, with_swapped_facts


def show(name: str, hits: Iterable[Any]) -> None:
    counted = list(map(bool, hits))
    print(f"{name}: {sum(counted) / max(len(counted), 1):.2%} of {len(counted):,}", flush=True)


def report_texts(records: Sequence[Any]) -> None:
    deciding = [(record["facts"][deciding_fact(record) or 0], record) for record in records]
    show("The deciding fact's own label is the record's", (f["label"] == r["label"] for f, r in deciding))
    show("The explanation mentions it", (mentioned_share(f, r["explanation"]) for f, r in deciding))
    show(
        "The explanation is one of the texts",
        (is_copy(r["explanation"], r.inputs.values()) for r in records),
    )
    show("It has only words of one text", (only_repeats(r["explanation"], r.inputs.values()) for r in records))


def report_swap(explain: Any, records: Sequence[Any], references: Sequence[Sequence[str]], keep_marks: bool) -> None:
    rows = zip(with_swapped_facts(explain, records, keep_marks), records, references, strict=True)
    swapped, own, kept = zip(*((text, r["explanation"], refs[:2]) for text, r, refs in rows if text), strict=True)
    show(
        f"With another pair's facts{' but its own marks' * keep_marks}, the text changes", map(str.__ne__, swapped, own)
    )
    print(f"Its SacreBLEU on 2 references is then {compare_sacrebleu(swapped, own, kept)}", flush=True)


def report_focus(explain: Any, records: Sequence[Any]) -> None:
    asked = [(record, fact) for record in records if (fact := unmentioned_fact(record)) is not None]
    answers = explain([record.inputs for record, _ in asked], focus=[fact for _, fact in asked])
    results = [(answer["facts"][fact], answer) for answer, (_, fact) in zip(answers, asked, strict=True)]
    shares = [(answer["label"], mentioned_share(fact, answer["explanation"])) for fact, answer in results]
    show("With focus on an unmentioned fact, the text mentions it", (share for _, share in shares))
    show("  with all its content words", (share == 1 for _, share in shares))
    for label in explain.model.config.answers:
        show(f"  for {label}", (share for name, share in shares if name == label))
    for fact, answer in Random(0).sample(results, min(30, len(results))):
        print(f"  {answer['label']}, by {fact['hypothesis']['text']!r}: {answer['explanation']}")


def main() -> None:
    explain = memt5.pipeline(*sys.argv[2:3])
    rows = list(Reader(sys.argv[1], ReadOptions(), "validation", SIDES))
    records = explain([dict(zip(SIDES, row.texts, strict=True)) for row in rows])
    report_texts(records)
    for keep_marks in (False, True):
        report_swap(explain, records, [row.explanations for row in rows], keep_marks)
    report_focus(explain, records)


if __name__ == "__main__":
    main()
