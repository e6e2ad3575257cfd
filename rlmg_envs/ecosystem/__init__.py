"""The living arena: grass, energy, births and deaths."""
