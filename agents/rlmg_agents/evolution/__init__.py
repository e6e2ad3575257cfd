"""Evolving learners' hyperparameters, with a charge for size."""
