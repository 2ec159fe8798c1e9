"""Exact scores, diagnostics, statistics and verdicts."""
