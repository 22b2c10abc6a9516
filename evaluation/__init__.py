"""Metrics, and the report that `memt5 evaluate` prints."""
