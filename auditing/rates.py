"""The parts that every section of a report has."""

from collections.abc import Iterable
from statistics import NormalDist
from typing import Any

Section = dict[str, Any]
_Z = NormalDist().inv_cdf(0.975)


def rate(hits: Iterable[Any], if_none: str = "at least one pair") -> Section:
    """The share of `hits` that are true, with Wilson's 95% interval. With no hits to count, what was needed."""
    counted = list(map(bool, hits))
    if not (n := len(counted)):
        return skipped(if_none)
    count = sum(counted)
    centre, spread = count + _Z**2 / 2, _Z * (count * (n - count) / n + _Z**2 / 4) ** 0.5
    interval = [max((centre - spread) / (n + _Z**2), 0.0), min((centre + spread) / (n + _Z**2), 1.0)]
    return {"rate": count / n, "n": n, "interval": interval}


def skipped(needs: str) -> Section:
    return {"skipped": f"needs {needs}"}
