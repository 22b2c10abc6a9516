"""Times one system, in a process of its own: `inference.py SYSTEM FOLDER`. Prints pairs a second for each workload."""

import json
import sys
import time
from pathlib import Path
from typing import Any


def peer(name: str, folder: Path) -> Any:
    import peers

    return getattr(peers, name)(folder)


def pipeline(_folder: Path, **options: Any) -> Any:
    import memt5

    return memt5.pipeline(device="cpu", **options)


def remote_code(folder: Path) -> Any:
    import transformers

    return transformers.pipeline("explain-nli", model=str(folder / "checkpoint"), trust_remote_code=True, device="cpu")


def mapped(kind: str) -> Any:
    from datasets import Dataset

    import memt5

    function = memt5.PhraseReasoner.from_pretrained() if kind == "reasoner" else memt5.TemplateMiner()
    return lambda rows: Dataset.from_list(rows).map(function, batched=True)


SYSTEMS: dict[str, Any] = {
    "stock": lambda folder: peer("Stock", folder),
    "fastest": lambda folder: peer("Fastest", folder),
    "pipeline": pipeline,
    "remote code": remote_code,
    "labels only": lambda folder: pipeline(folder, labels_only=True),
    "map(PhraseReasoner)": lambda _: mapped("reasoner"),
    "map(TemplateMiner)": lambda _: mapped("miner"),
}


def main() -> None:
    name, folder = sys.argv[1], Path(sys.argv[2])
    system, workloads = SYSTEMS[name](folder), json.loads((folder / "workloads.json").read_bytes())
    for call in workloads.pop("warm-up"):
        system(call)
    rates = {}
    for workload, calls in workloads.items():
        # A map of one row would only time the hashing of its function.
        calls = calls[: 1 if name.startswith("map") else None]
        started = time.perf_counter()
        for call in calls:
            system(call)
        rates[workload] = sum(map(len, calls)) / (time.perf_counter() - started)
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
