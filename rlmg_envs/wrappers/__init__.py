"""Gymnasium and PettingZoo environments as `Worlds`, so that our policies can play in them."""
