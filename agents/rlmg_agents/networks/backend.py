"""The interface between an algorithm and its networks."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from rlmg_envs.base.arrays import Array
from rlmg_envs.compiled.stages import Stage

PARTS = "weights", "mean", "variance", "target"
"""A network's arrays are named ``part/name``, with the names and shapes of a torch state dict."""

Job: TypeAlias = tuple[int, Array, int]
"""A network, the flat indices of the rows that it is to fill, and its first column of outputs."""


class NetworkSpec(NamedTuple):
    """One network to build."""

    config: Any
    shape: tuple[int, ...]
    """Of its inputs."""
    n_outputs: int
    seed: int


class Networks(Protocol):
    """Numbered networks, each with its optimiser and perhaps a target network."""

    def create_predict_stage(
        self, jobs: Sequence[Job], inputs: Array, outputs: Array, clock: Array
    ) -> Stage:
        """A `Phase.ACT` stage that fills rows of ``outputs`` from ``inputs``, both contiguous float32.

        A row is the last axis, and a network reads as much of it as it has inputs. ``clock`` seeds dropout.
        """

    def arrays(self, network: int) -> dict[str, Array]:
        """Copies of one network's arrays."""

    def restore(self, network: int, arrays: dict[str, Array], n_updates: int) -> None:
        """Set the given arrays of one network."""
