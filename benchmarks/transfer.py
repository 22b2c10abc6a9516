"""The reasoner's accuracy on a file with labels only: `python benchmarks/transfer.py NLI_FILE [MODEL]`."""

import sys

import memt5
from memt5.data.options import ReadOptions
from memt5.data.reader import Reader
from memt5.epr.facts import SIDES
from memt5.epr.logic import LABELS


def main() -> None:
    rows = list(reader := Reader(sys.argv[1], ReadOptions(), "test", SIDES))
    reasoner = memt5.PhraseReasoner.from_pretrained(*sys.argv[2:3])
    labels = reasoner({side: [row.texts[i] for row in rows] for i, side in enumerate(SIDES)})["predicted_label"]
    hits = [label == reader.gold(row, list(LABELS)) for label, row in zip(labels, rows, strict=True)]
    print(f"Accuracy: {sum(hits) / len(hits):.2%} of {len(hits):,}")


if __name__ == "__main__":
    main()
