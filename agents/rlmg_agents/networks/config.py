"""The settings that all learners with networks have."""

from abc import ABC
from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from rlmg_agents.genes import Gene
from rlmg_agents.learners import Learner
from rlmg_envs.base.config import Count, Positive, Probability
from rlmg_envs.core.game import Game

_SHAPE_GENES = "layers", "first_width", "later_width"
_USUAL_WIDTHS = 64, 32


class NetworkLearner(Learner, ABC):
    """A learner with a compiled ReLU network, or with any torch module."""

    hidden: tuple[Count, ...] = _USUAL_WIDTHS
    """Widths of the hidden ReLU layers."""
    learning_rate: Positive = 1e-3
    """Adam's step size."""
    gamma: Probability = 0.97
    """Discount."""
    shared: bool = False
    """Share one policy among all its agents of a species, instead of one policy per agent."""
    frame_stack: Annotated[int, Field(ge=1, le=1000)] = 1
    """The network sees this many of the episode's latest observations."""
    network: Any = Field(default=None, exclude=True)
    """Your own, in place of hidden: a callable (input shape, n_outputs) -> torch.nn.Module."""
    device: str = "cpu"
    """A torch device. Any other than the CPU needs torch."""

    @model_validator(mode="after")
    def _makes_modules(self) -> Self:
        if self.network is not None and (
            not callable(self.network) or hasattr(self.network, "state_dict")
        ):
            raise ValueError(
                f"network={self.network!r:.60}: each policy needs its own, so give a function "
                "(input shape, n_outputs) -> torch.nn.Module"
            )
        return self

    def unused(self) -> dict[str, str]:
        unused = super().unused()
        if self.network is not None:
            unused["hidden"] = "your network has its own layers, so leave it out"
        return unused

    def default_genes(self, game: Game | None) -> tuple[Gene, ...]:
        genes = super().default_genes(game)
        return tuple(gene for gene in genes if not (self.network and gene.name in _SHAPE_GENES))

    def with_genes(self, values: Mapping[str, float]) -> Self:
        """Return a copy whose genes have these ``values``, by name.

        The genes ``layers``, ``first_width`` and ``later_width`` together determine ``hidden``.
        """
        options: dict[str, Any] = dict(values)
        if options.keys() & _SHAPE_GENES:
            widths = self.hidden or _USUAL_WIDTHS
            usual = len(self.hidden) + 1, widths[0], widths[-1]
            layers, first, later = map(options.pop, _SHAPE_GENES, usual)
            options["hidden"] = [later if depth else first for depth in range(round(layers) - 1)]
        return super().with_genes(options)

    @property
    def recurrent_width(self) -> int:
        """The number of units in the GRU that replaces the first hidden layer, or 0."""
        return 0

    def widths(self, n_inputs: int, n_outputs: int) -> tuple[int, ...]:
        """Return the widths of all layers, from ``n_inputs`` to ``n_outputs``."""
        return n_inputs, *self.hidden, n_outputs

    def n_parameters(self, n_inputs: int, n_outputs: int) -> int:
        """Return the number of weights and biases of the MLP from ``n_inputs`` to ``n_outputs``."""
        layers = pairwise(self.widths(n_inputs, n_outputs))
        return sum((inputs + 1) * outputs for inputs, outputs in layers)
