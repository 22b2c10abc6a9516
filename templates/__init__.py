"""Explanation templates: the miner and the bank."""
