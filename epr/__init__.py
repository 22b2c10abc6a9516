"""Explainable phrasal reasoning: phrases, their alignment, a label for each phrase pair, and fuzzy logic."""
