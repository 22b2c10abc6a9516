"""Times memt5 and its peers in turn, on the same rows: `python benchmarks/speed/run.py NLI_FILE`.

It needs Linux, the `benchmarks` extra, and rows with labels and explanations. Each system has a process of its own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from inference import SYSTEMS

HERE = Path(__file__).parent
PARTS = (*SYSTEMS, "cli", "training")


class Run(NamedTuple):
    output: str
    seconds: float
    megabytes: float


def run(*arguments: object) -> Run:
    with tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, stderr=errors, text=True
        )
        output = child.stdout.read() if child.stdout else ""
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            errors.seek(0)
            raise SystemExit(errors.read())
    return Run(output, time.perf_counter() - started, usage.ru_maxrss / 1024)


def show(name: str, rates: dict[str, float], peers: dict[str, dict[str, float]]) -> None:
    for workload, rate in rates.items():
        ratios = [f"{rate / known[workload]:.2f}x {peer}" for peer, known in peers.items() if workload in known]
        print(f"{name}, {workload}: {', '.join([f'{rate:,.1f}', *ratios])}", flush=True)


def time_cli(folder: Path, sizes: dict[str, float], peers: dict[str, dict[str, float]]) -> None:
    explain = ("-m", "memt5.cli", "explain")
    commands = (
        ("-c", "import torch; from transformers import T5ForConditionalGeneration"),
        (*explain, "A dog runs.", "A dog sleeps."),
    )
    rounds = [[run(*command).seconds for command in commands] for _ in range(3)]
    imports, one = map(median, zip(*rounds, strict=True))
    print(f"cli, one pair: {one:.2f} s, {one - imports:+.2f} s on importing torch and T5")
    for workload in ("bulk", "long"):
        done = run(*explain, "--input", folder / f"{workload}.jsonl", "--device", "cpu")
        show("cli, less start-up", {workload: sizes[workload] / (done.seconds - one)}, peers)
        print(f"cli, {workload}: {done.seconds:.1f} s in all, {done.megabytes:,.0f} MB at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--rows", type=int, default=1000, help="in bulk; training takes twice as many")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        peers: dict[str, dict[str, float]] = {}
        # A child's peak memory is at least its parent's, so this process loads no model.
        sizes = json.loads(run(HERE / "workloads.py", args.file, args.rows, folder).output)
        limit = sizes["peak"] / sizes["operations"]
        print(f"{sizes['tokens']:.1f} tokens written and {sizes['operations'] / 1e9:.2f} G operations a pair")
        if limit:
            print(f"int8 peak {sizes['peak'] / 1e9:,.0f} G a second, so at most {limit:.0f} pairs")
        print("Rates are rows a second.")
        for system in [system for system in SYSTEMS if system in args.only]:
            done = run(HERE / "inference.py", system, folder)
            rates = json.loads(done.output.splitlines()[-1])
            show(system, rates, peers)
            share = f", {rates['bulk'] / limit:.0%} of the limit" if limit and system == "pipeline" else ""
            print(f"{system}: {done.megabytes:,.0f} MB at most{share}")
            peers |= {system: rates} if system in ("stock", "fastest") else {}
        if "cli" in args.only:
            time_cli(folder, sizes, peers)
        peers = {}
        for system in ("stock", "tuned", "memt5") if "training" in args.only else ():
            rates = json.loads(run(HERE / "training.py", system, folder).output.splitlines()[-1])
            show(system, rates, peers)
            peers[system] = rates


if __name__ == "__main__":
    main()
