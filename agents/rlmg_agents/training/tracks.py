"""`track`: agents' positions and headings during a training, for custom measures."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rlmg_agents.runs.progress import Reporting, Shown, notify_progress
from rlmg_agents.training.training import Training
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError, unknown, validate_integer
from rlmg_envs.base.limits import require_memory

if TYPE_CHECKING:
    import pandas as pd

    from rlmg_agents.plots import Chart


@dataclass(frozen=True, repr=False)
class Tracks:
    """Samples of some worlds. An inactive agent has NaN."""

    ticks: Array
    """``[sample]``"""
    positions: Array
    """``[sample, world, agent, 2]``"""
    headings: Array
    """``[sample, world, agent]``, in degrees."""
    species: dict[str, range]
    """The agent indices of each species."""

    def __repr__(self) -> str:
        n_samples, n_worlds, _ = self.headings.shape
        seats = ", ".join(f"{len(seats):,} {name}" for name, seats in self.species.items())
        return f"<Tracks: {n_samples:,} samples of {n_worlds:,} x ({seats}) agents>"

    @property
    def table(self) -> pd.DataFrame:
        """A row for each living animal in each sample."""
        import pandas as pd

        sample, world, agent = alive = np.nonzero(np.isfinite(self.headings))
        names = np.repeat(list(self.species), [len(seats) for seats in self.species.values()])
        labels = {
            "tick": self.ticks[sample],
            "world": world,
            "agent": agent,
            "species": names[agent],
        }
        x, y = self.positions[alive].T
        return pd.DataFrame(labels | {"x": x, "y": y, "heading": self.headings[alive]})

    def plot(self) -> Chart:
        """Return a chart of the first world's latest trajectories and its population sizes."""
        from rlmg_agents.training.figures import tracks_figure

        return tracks_figure(self.ticks, {n: self.of(n).positions[:, 0] for n in self.species})

    @property
    def numbers(self) -> Array:
        """``[sample, world]``: how many are alive."""
        return np.asarray(np.isfinite(self.headings).sum(axis=2))

    def of(self, species: str) -> Tracks:
        """Return the tracks of one ``species``."""
        if species not in self.species:
            raise ConfigError(unknown("species", species, self.species))
        seats = self.species[species]
        selection = np.s_[:, :, seats.start : seats.stop]
        return Tracks(
            self.ticks,
            self.positions[selection],
            self.headings[selection],
            {species: range(len(seats))},
        )


def track(training: Training, ticks: int, every: int = 1, progress: Shown = None) -> Tracks:
    """Continue ``training`` for ``ticks`` ticks, and return the `Tracks` sampled ``every`` ticks.

    ``progress`` is True for a progress bar, False for none, or a function ``(done, total)``.
    """
    worlds = training.worlds
    if not (hasattr(worlds, "positions") and hasattr(worlds, "headings")):
        raise ConfigError("this game has no positions and headings; use its state()")
    n_samples, remainder = divmod(
        validate_integer("ticks", ticks), validate_integer("every", every)
    )
    if remainder:
        raise ConfigError(f"ticks={ticks}: give a multiple of every={every}")
    shape = n_samples, worlds.n_worlds, worlds.n_agents
    require_memory(24.0 * np.prod(shape, dtype=float), f"{n_samples:,} samples", "raise every")
    times = training.tick + every * np.arange(1, n_samples + 1)
    tracks = Tracks(times, np.empty((*shape, 2)), np.empty(shape), worlds.species)
    with Reporting(progress, "samples") as shown:
        for sample in range(n_samples):
            training.run(every)
            tracks.positions[sample] = worlds.positions[:, : worlds.n_agents]
            tracks.headings[sample] = worlds.headings
            notify_progress(shown, sample + 1, n_samples)
    return tracks
