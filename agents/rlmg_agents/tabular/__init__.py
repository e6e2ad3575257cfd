"""Tabular Q-learners."""
