"""Proximal policy optimisation: one `algorithm`, whose `updates` run on either side of the seam."""
