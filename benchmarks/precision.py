"""What speed costs in quality: `python benchmarks/precision.py NLI_FILE [CHECKPOINT] [--remote-code]`.

The default precision is compared with float32, and each pair's text alone with its text in a batch.
"""

import argparse
from statistics import fmean
from typing import Any

import transformers

import memt5
from memt5.data.options import ReadOptions
from memt5.data.reader import Reader
from memt5.epr.facts import SIDES
from memt5.evaluation.bootstrap import compare_sacrebleu


def spans(record: Any) -> list[Any]:
    return [[fact[side] for side in SIDES] for fact in record["facts"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("model", nargs="?")
    parser.add_argument("--remote-code", action="store_true", help="run the checkpoint's own pipeline")
    parser.add_argument("--precision")
    parser.add_argument("--alone", type=int, default=500, help="how many pairs to explain alone")
    args = parser.parse_args()
    rows = list(Reader(args.file, ReadOptions(), "validation", SIDES))
    pairs = [dict(zip(SIDES, row.texts, strict=True)) for row in rows]
    if args.remote_code:
        explain = transformers.pipeline(model=args.model, trust_remote_code=True, precision=args.precision)
    else:
        explain = memt5.pipeline(args.model, precision=args.precision)
    fast, exact = explain(pairs), memt5.pipeline(args.model, precision="float32")(pairs)
    print(f"{explain.engine.precision} against float32, on {len(pairs):,} pairs")
    for name, view in {"labels": lambda r: r["label"], "phrases": spans, "texts": lambda r: r["explanation"]}.items():
        print(f"The same {name}: {fmean(view(a) == view(b) for a, b in zip(fast, exact, strict=True)):.1%}")
    texts = [[record["explanation"] for record in records] for records in (fast, exact)]
    print(f"SacreBLEU on 2 references: {compare_sacrebleu(texts[0], texts[1], [row.explanations[:2] for row in rows])}")
    same = [explain(pair)["explanation"] == text for pair, text in zip(pairs[: args.alone], texts[0], strict=False)]
    print(f"The same text alone as in a batch: {fmean(same):.1%} of {len(same):,}")


if __name__ == "__main__":
    main()
