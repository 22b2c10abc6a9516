"""How well a model's facts match its labels and its text: `python benchmarks/facts.py NLI_FILE [MODEL]`."""

import sys

import memt5
from memt5.data.options import ReadOptions
from memt5.data.reader import Reader
from memt5.epr.facts import SIDES, deciding_fact
from memt5.training.rows import content_words


def main() -> None:
    explain = memt5.pipeline(*sys.argv[2:3])
    rows = Reader(sys.argv[1], ReadOptions(), "validation", SIDES, labelled=False)
    records = explain([dict(zip(SIDES, row.texts, strict=True)) for row in rows])
    agree = mentioned = 0
    for record in records:
        fact = record["facts"][deciding_fact(record)]
        agree += fact["label"] == record["label"]
        phrase = fact["hypothesis"] or fact["premise"]
        mentioned += bool(content_words(phrase["text"]) & content_words(record["explanation"]))
    print(f"The deciding fact's own label is the record's: {agree / len(records):.1%}")
    print(f"The explanation has a content word of its hypothesis phrase: {mentioned / len(records):.1%}")


if __name__ == "__main__":
    main()
