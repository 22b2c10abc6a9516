"""The rows that every system is timed on, and the arithmetic that memt5 must do for them."""

import json
import sys
import time
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import torch

import memt5
from memt5.data.options import ReadOptions
from memt5.data.reader import Reader
from memt5.epr.facts import SIDES, deciding_fact

_JOINED = 16


def write_workloads(file: str, size: int, folder: Path) -> dict[str, float]:
    """Returns the bulk workload's size, and its floating-point operations a pair."""
    rows: list[dict[str, Any]] = [
        dict(zip(SIDES, row.texts, strict=True)) | {"label": row.label, "explanation": row.explanations[0]}
        for row in Reader(file, ReadOptions(), "test", SIDES)
    ]
    Random(0).shuffle(rows)
    (folder / "training.json").write_text(json.dumps(rows[: 2 * size]))
    long = [
        row | {"premise": " ".join(other["premise"] for other in rows[index : index + _JOINED])}
        for index, row in list(enumerate(rows))[: max(size // 25, 2)]
    ]
    groups = {"warm-up": rows[-size // 8 :], "bulk": rows[:size], "long": long}
    explain = memt5.pipeline(device="cpu")
    explain.save_pretrained(folder / "checkpoint")
    records = {name: explain(group) for name, group in groups.items()}
    for name, group in groups.items():
        for row, record in zip(group, records[name], strict=True):
            row["tokens"] = len(explain.processor.plain_ids(record["explanation"])) + 1
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in group))
    calls = {
        "warm-up": [groups["warm-up"], rows[-1:]],
        "one pair": [[row] for row in rows[: max(size // 16, 1)]],
        "bulk": [groups["bulk"]],
        "long": [long],
    }
    (folder / "workloads.json").write_text(json.dumps(calls))
    work = fmean(_operations(explain, row, record) for row, record in zip(rows, records["bulk"], strict=False))
    return {"bulk": size, "long": len(long), "operations": work, "tokens": fmean(row["tokens"] for row in rows[:size])}


def _operations(explain: Any, row: dict[str, Any], record: Any) -> float:
    """Those of the three stacks' linear layers and of the output layer."""
    model, processor = explain.model, explain.processor

    def weights(module: torch.nn.Module, *names: str) -> int:
        layers = ((name, part) for name, part in module.named_modules() if isinstance(part, torch.nn.Linear))
        return sum(part.weight.numel() for name, part in layers if name.endswith(names or ""))

    inputs, fact = processor.encode((row["premise"], row["hypothesis"])), record["facts"][deciding_fact(record)]
    prompt = len(inputs["input_ids"]) + 2 + sum(len(processor.plain_ids(fact[s]["text"])) for s in SIDES if fact[s])
    cross = weights(model.decoder, "EncDecAttention.k", "EncDecAttention.v")
    step = weights(model.decoder) - cross + int(model.output_tokens.sum()) * model.config.d_model
    pair = len(inputs["epr_input_ids"]) * weights(model.reasoner.encoder.model.base_model)
    return 2 * (pair + prompt * (weights(model.encoder) + cross) + row["tokens"] * step)


def int8_peak() -> float:
    """Operations a second in the best of several large int8 products. 0 where torch has no fast kernel for them."""
    if not torch.cpu.get_capabilities().get("avx512_vnni"):
        return 0
    square, seconds = torch.ones(2048, 2048, dtype=torch.int8), []
    for _ in range(10):
        started = time.perf_counter()
        torch._int_mm(square, square)
        seconds.append(time.perf_counter() - started)
    return 2 * len(square) ** 3 / min(seconds)


if __name__ == "__main__":
    print(json.dumps(write_workloads(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])) | {"peak": int8_peak()}))
