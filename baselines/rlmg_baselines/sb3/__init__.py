"""Baselines on the Gymnasium ids: random, scripted, our learners, and Stable-Baselines3."""
