"""The measures that compute a run's columns in a sweep."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import singledispatch
from itertools import groupby, islice
from typing import Any, TypeAlias

import numpy as np

from rlmg_agents import Training
from rlmg_agents.runs.settings import Absent
from rlmg_agents.training.history import list_rows
from rlmg_agents.training.metrics import compute_means
from rlmg_baselines import analysis
from rlmg_baselines.analysis import series
from rlmg_baselines.options import held
from rlmg_baselines.sweeps.batches import play_batched
from rlmg_baselines.sweeps.trials import Trial, combine_runs, play_runs
from rlmg_envs import MinorityGame
from rlmg_envs.base.arrays import Array
from rlmg_envs.core.game import Game

UNIT_PER_ROUND = "per agent and tick"
_OMEGA_WINDOW = 2000
_MIN_WINDOW = 100  # In fewer rounds, noise is indistinguishable from period two.
_BINDER_WINDOWS = 20  # Over fewer windows, noise is indistinguishable from steady order.
_SUMMARY_VALUE_COUNT = 2**16  # Keeps the temporary arrays of a summary in the cache.

Measure: TypeAlias = Callable[[Trial, int], Mapping[str, Any]]
"""Plays a trial from a seed, and returns numbers or arrays by name."""


def summarise(trial: Trial, attendance: Array) -> dict[str, float]:
    """Return the standard measures of resource 0 by name, or NaN where there are too few rounds.

    ``attendance[round, resource]`` covers the measured rounds of ``trial``.
    """
    return _summarise_series(trial, series.as_series(attendance)[None])[0]


def _summarise_series(trial: Trial, loads: Array) -> list[dict[str, float]]:
    """`summarise` for each row of the floats ``loads[run, round]``."""
    agent_count, round_count = trial.game.n_agents, loads.shape[1]
    capacity = series.as_capacity(trial.capacity, loads[0])
    sigma = series.compute_sigma(loads, capacity)
    columns = {"mean_attendance": loads.mean(axis=1), "sigma": sigma}
    columns |= {"sigma_over_n": sigma / agent_count, "volatility": sigma**2 / agent_count}
    columns |= dict.fromkeys(("autocorrelation", "omega", "binder"), np.full(len(loads), np.nan))
    if round_count >= _MIN_WINDOW:
        swings = series.compute_swings(loads, capacity, round_count)
        columns["autocorrelation"] = series.compute_autocorrelation(swings, 1)
        omegas = series.compute_omega(loads, capacity, min(_OMEGA_WINDOW, round_count))
        columns["omega"] = omegas.mean(axis=1)
    if (window := min(_OMEGA_WINDOW, round_count // _BINDER_WINDOWS)) >= _MIN_WINDOW:
        columns["binder"] = series.compute_binder(series.compute_omega(loads, capacity, window))
    return _list_rows(columns)


def _summarise_runs(runs: Sequence[tuple[Trial, int]]) -> list[dict[str, float]]:
    """Play ``runs`` as one batch, and summarise those with the same game together."""
    rows, size = [], max(1, _SUMMARY_VALUE_COUNT // runs[0][0].rounds)
    played = zip((trial for trial, _ in runs), play_runs(runs), strict=True)
    for _, group in groupby(played, lambda pair: id(pair[0].game)):
        while chunk := list(islice(group, size)):
            loads = np.array([run.attendance[:, 0] for _, run in chunk], np.float64)
            rows += _summarise_series(chunk[0][0], loads)
    return rows


def _list_rows(columns: Mapping[str, Array]) -> list[dict[str, float]]:
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def summary(trial: Trial, seed: int) -> dict[str, float]:
    """Play ``trial`` with ``seed``, and return the default measures by name.

    They are those of `summarise` where players aim at capacities, of `fates` in the other minority
    games, and of `rewards` in any other game.
    """
    return _measure_default(trial.game, trial, seed)


def rewards(trial: Trial, seed: int) -> dict[str, float]:
    """Play ``trial`` with ``seed``, and return the mean reward, tallies and metrics by name.

    The reward is per agent, and all are means over rounds and worlds. Where there are several
    species or groups, each has its own columns, such as ``hawk_reward``.
    """
    return play_batched(_measure_rewards, trial, seed)


def _measure_rewards(runs: Sequence[tuple[Trial, int]]) -> list[dict[str, float]]:
    trial = runs[0][0]
    training = Training(
        *combine_runs(runs), n_worlds=len(runs) * trial.n_worlds, window=trial.rounds
    )
    columns = _measure_worlds(trial, training)
    if len(runs) == 1:
        return [{name: float(values.mean()) for name, values in columns.items()}]
    return _list_rows(columns)


def _measure_worlds(trial: Trial, training: Training) -> dict[str, Array]:
    """Play ``training``, and return the columns of `rewards` for each of its worlds."""
    names, round_count = ["reward", *training.worlds.tallies()], trial.rounds - trial.n_discarded
    if trial.n_discarded:
        training.run(trial.n_discarded)
    discarded = {name: training.totals(name).sum(axis=0) for name in names}
    discarded_metrics = np.array(training.get_metric_totals())
    episode_count = sum(map(len, training.episode_returns)) if trial.make_env else 0
    training.run(round_count)
    rates = {
        name: (training.totals(name).sum(axis=0) - discarded[name]) / round_count for name in names
    }
    if trial.make_env:  # Its reward for each step may be constant, as in CartPole.
        no_episodes = np.zeros((0, training.worlds.n_agents))
        returns = np.concatenate([no_episodes, *training.episode_returns])[episode_count:]
        rates["episode_return"] = compute_means(np.nansum(returns, 0), np.isfinite(returns).sum(0))[
            None
        ]
    columns, rows = {}, list_rows(training.groups)
    for name, values in rates.items():
        for species, _, agents in rows:
            peers = [members for other, _, members in rows if other == species]
            prefix = f"{species}_" * (len(training.worlds.species) > 1)
            prefix += f"group_{peers.index(agents)}_" * (len(peers) > 1)
            columns[prefix + name] = values[:, agents.start : agents.stop].mean(axis=1)
    means = compute_means(*np.array(training.get_metric_totals()) - discarded_metrics)
    return columns | dict(zip(training.worlds.world_metric_names, means.T, strict=True))


def fates(trial: Trial, seed: int) -> dict[str, float]:
    """Play ``trial`` with ``seed``, and return measures of wealth, switching and attendance.

    Groups add columns such as ``group_1_gini``.
    """
    run, measures = trial.play(seed, policy_changes=True), dict[str, float]()
    wealth, switches, changes = map(np.asarray, (run.wealth, run.switches, run.policy_changes))
    round_count, subsets = len(run.attendance), {"": (np.concatenate(run.groups), run.attendance)}
    for index, players in enumerate(run.groups * (len(run.groups) > 1)):
        subsets[f"group_{index}_"] = np.asarray(players), run.group_attendance[:, index]
    for prefix, (seats, attendance) in subsets.items():
        group_measures = {
            "mean_payoff": analysis.mean_payoff(wealth[seats], round_count),
            "gini": analysis.gini(wealth[seats]),
            "frozen_fraction": analysis.frozen_fraction(changes[seats]),
            "switch_rate": float(switches[seats].mean() / max(round_count - 1, 1)),
            "utilisation": analysis.utilisation(attendance),
        } | _measure_attendance(trial.game, trial, run.attendance, attendance)
        measures |= {prefix + name: value for name, value in group_measures.items()}
    return measures


BUILT_IN_MEASURES: dict[str, Measure] = {
    measure.__name__: measure for measure in (summary, fates, rewards)
}


def resolve_stored_measure(measure: Measure) -> Measure:
    """Return the built-in measure that a stored run names, or else ``measure`` itself."""
    return BUILT_IN_MEASURES.get(measure.name, measure) if isinstance(measure, Absent) else measure


def get_units(
    measure: Measure, columns: Collection[str], metric_names: Collection[str]
) -> dict[str, str]:
    """Return the unit of each of the ``columns`` that a built-in ``measure`` gives as a rate.

    The game's ``metric_names`` have units of their own.
    """
    if resolve_stored_measure(measure) not in BUILT_IN_MEASURES.values():
        return {}
    # The rewards and tallies of `rewards` are rates, but only one column of `fates` is.
    if not any(name.endswith("reward") for name in columns):
        columns = [name for name in columns if name.endswith("mean_payoff")]
    rates = [
        name for name in columns if name not in metric_names and not name.endswith("episode_return")
    ]
    return dict.fromkeys(rates, UNIT_PER_ROUND)


def _has_target_capacities(game: MinorityGame) -> bool:
    return game.payoff != "lottery" and not callable(game.payoff)


@singledispatch
def _measure_attendance(
    game: Game, trial: Trial, attendance: Array, group: Array
) -> dict[str, float]:
    return {}


@_measure_attendance.register
def _(game: MinorityGame, trial: Trial, attendance: Array, group: Array) -> dict[str, float]:
    memory = max(filter(None, held(trial.players, "memory")), default=game.memory)
    measures = {
        "predictability": analysis.predictability(attendance, memory, trial.capacities, group)
        / game.n_agents
    }
    is_whole = group is attendance and _has_target_capacities(game)
    return measures | summarise(trial, attendance) if is_whole else measures


@singledispatch
def _measure_default(game: Game, trial: Trial, seed: int) -> dict[str, float]:
    return rewards(trial, seed)


@_measure_default.register
def _(game: MinorityGame, trial: Trial, seed: int) -> dict[str, float]:
    if not _has_target_capacities(game):
        return fates(trial, seed)
    return play_batched(_summarise_runs, trial, seed)
