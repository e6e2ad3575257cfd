"""The arena: animals with cone vision on a torus. Predator/prey and foraging share it."""
