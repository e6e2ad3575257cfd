"""Bounded genes: how each is drawn, mutated, and read as an option of the learner."""

from collections.abc import Sequence
from typing import Literal, Self, TypeAlias

import numpy as np
from pydantic import model_validator

from rlmg_envs.base.config import Config, NonNegative, Positive, Probability

Genome: TypeAlias = dict[str, float]
"""The raw value u of each gene, by name."""


class Gene(Config):
    """One option that evolves. Its raw value u is drawn uniformly, and clipped to its bounds."""

    name: str
    """An option of the learner, or PART.OPTION; for a network, also layers, first_width, later_width."""
    low: float
    """The least u."""
    high: float
    """The greatest u."""
    step: NonNegative
    """A mutation's standard deviation; for an integer gene, its largest size."""
    integer: bool = False
    """Whether u is an integer."""
    rate: Probability = 1.0
    """The chance that a child's gene mutates."""
    scale: Literal["linear", "power", "horizon", "root"] = "linear"
    """The option is u, base^u, base^(2^u) or base^(1/u)."""
    base: Positive = 2.0
    """Of a scale that is not linear."""
    rounded: bool = False
    """Round the option to an integer."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.low > self.high:
            raise ValueError(
                f"gene {self.name} has low={self.low} above high={self.high}; swap them"
            )
        if self.integer and any(number % 1 for number in (self.low, self.high, self.step)):
            raise ValueError(f"gene {self.name} is an integer; give whole bounds and a whole step")
        try:
            self.extremes()
        except ArithmeticError:
            raise ValueError(f"gene {self.name} overflows at its bounds; narrow them") from None
        return self

    def unused(self) -> dict[str, str]:
        idle = {"base": "give a scale that is not linear"} if self.scale == "linear" else {}
        if self.integer and self.scale == "linear":
            idle["rounded"] = "an integer gene is whole already"
        if not self.step:
            idle["rate"] = "give a step above 0"
        return idle

    def draw(self, random: np.random.Generator) -> float:
        """Return a value of u drawn uniformly with the generator ``random``."""
        if self.integer:
            return float(random.integers(int(self.low), int(self.high), endpoint=True))
        return random.uniform(self.low, self.high)

    def mutate(self, u: float, random: np.random.Generator) -> float:
        """Return ``u``, mutated with probability `rate` using the generator ``random``."""
        if random.random() >= self.rate:
            return u
        if self.integer:
            u += int(random.integers(-int(self.step), int(self.step), endpoint=True))
        else:
            u += random.normal(0, self.step)
        return min(max(u, self.low), self.high)

    def widened(self, step: float) -> Self:
        """Return a copy whose mutation step is at least ``step``."""
        return self.model_copy(update={"step": max(self.step, step)})

    def apply_scale(self, u: float) -> float:
        """Return the option's value for the raw value ``u``, with neither of them rounded."""
        if self.scale == "linear":
            return u
        exponent = u if self.scale == "power" else 1 / u if self.scale == "root" else 2**u
        return float(self.base**exponent)

    def express(self, u: float) -> float:
        """Return the option's value for the gene value ``u``."""
        value = self.apply_scale(float(round(u)) if self.integer else u)
        return round(value) if self.rounded or (self.integer and self.scale == "linear") else value

    def extremes(self) -> list[float]:
        """Return the option's minimum and maximum."""
        return sorted([self.express(self.low), self.express(self.high)])


def draw_genome(genes: Sequence[Gene], random: np.random.Generator) -> Genome:
    return {gene.name: gene.draw(random) for gene in genes}


def mutate(genome: Genome, genes: Sequence[Gene], random: np.random.Generator) -> Genome:
    return {gene.name: gene.mutate(genome[gene.name], random) for gene in genes}


def express(genome: Genome, genes: Sequence[Gene]) -> dict[str, float]:
    """The options that a genome stands for."""
    return {gene.name: gene.express(genome[gene.name]) for gene in genes}
