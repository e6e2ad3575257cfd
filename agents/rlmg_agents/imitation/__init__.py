"""Imitation: players who copy the actions of neighbours with high payoffs."""
