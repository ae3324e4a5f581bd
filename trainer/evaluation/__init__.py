"""Scores and detection limits on tuples that training never saw."""
