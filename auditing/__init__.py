"""Tests of whether explanations are consistent and faithful."""
