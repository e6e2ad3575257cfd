"""Two questions of our own, about animals that learn in the arena."""
