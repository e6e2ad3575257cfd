"""Deep Q-learning: one `algorithm`, whose `updates` run on either side of the networks' seam."""
