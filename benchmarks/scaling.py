"""Time and peak memory for N rows and for ten times as many: `python benchmarks/scaling.py NLI_FILE [N]`.

Each job runs in its own process, on N and 10 N distinct rows. Preprocessing is `memt5 train` stopped after one step.
"""

import gzip
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(*arguments: object) -> tuple[float, float]:
    """Seconds, and peak resident megabytes as Linux counts them."""
    command = [sys.executable, "-m", "memt5.cli", *map(str, arguments)]
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(command)}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main() -> None:
    size = int(sys.argv[2]) if len(sys.argv) > 2 else 1000
    with tempfile.TemporaryDirectory() as name, gzip.open(sys.argv[1]) as source:
        folder, lines = Path(name), list(itertools.islice(source, 10 * size))
        jobs = {
            "explain --input": lambda file: ("explain", "--input", file),
            "preprocessing": lambda file: (
                *("train", "--train", file, "--validation", folder / "1.jsonl", "--output-dir", file.with_suffix("")),
                *("--max-steps", 1, "--per-device-train-batch-size", 1),
            ),
        }
        # Every tenth row makes the small file, so that both have the same mix of lengths.
        for rows in (lines[:1], lines[::10], lines):
            (folder / f"{len(rows)}.jsonl").write_bytes(b"".join(rows))
        for job, arguments in jobs.items():
            for count in (len(lines[::10]), len(lines)):
                seconds, megabytes = measure(*arguments(folder / f"{count}.jsonl"))
                print(f"{job}: {count:,} rows, {seconds:.0f} s, {megabytes:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
