"""One loop for any players in any game, and its two front ends: `Training` and `Simulation`."""
