"""Pure functions of arrays. A *series* is one resource's attendance, round by round, from anywhere."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlmg_baselines.analysis.cycles import Cycles, cycles
from rlmg_baselines.analysis.divergence import kl_divergence, kl_exponent
from rlmg_baselines.analysis.estimates import (
    Estimate,
    difference,
    effect_size,
    jackknife,
    mean,
    slope,
)
from rlmg_baselines.analysis.fates import (
    frozen_fraction,
    gini,
    mean_payoff,
    predictability,
    utilisation,
)
from rlmg_baselines.analysis.flocking import alignment, neighbour_distance
from rlmg_baselines.analysis.mean_field import mean_field_share
from rlmg_baselines.analysis.mixed import critical_p, kappa, settling_time, target_share
from rlmg_baselines.analysis.modes import lifetime_growth, lifetimes, period_two_rounds
from rlmg_baselines.analysis.series import (
    autocorrelation,
    balanced_omega,
    binder_cumulant,
    omega,
    sigma,
    spectrum,
    swings,
    volatility,
)
from rlmg_baselines.analysis.thresholds import epsilon_c, epsilon_k, epsilon_m, epsilon_o

if TYPE_CHECKING:
    from rlmg_agents.beliefs import belief_flows, belief_modes, belief_strengths

__all__ = [
    "Cycles",
    "Estimate",
    "alignment",
    "autocorrelation",
    "balanced_omega",
    "belief_flows",
    "belief_modes",
    "belief_strengths",
    "binder_cumulant",
    "critical_p",
    "cycles",
    "difference",
    "effect_size",
    "epsilon_c",
    "epsilon_k",
    "epsilon_m",
    "epsilon_o",
    "frozen_fraction",
    "gini",
    "jackknife",
    "kappa",
    "kl_divergence",
    "kl_exponent",
    "lifetime_growth",
    "lifetimes",
    "mean",
    "mean_field_share",
    "mean_payoff",
    "neighbour_distance",
    "omega",
    "period_two_rounds",
    "predictability",
    "settling_time",
    "sigma",
    "slope",
    "spectrum",
    "swings",
    "target_share",
    "utilisation",
    "volatility",
]


def __getattr__(name: str) -> Any:
    """Import the belief functions on first use, as their package loads Numba."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("rlmg_agents.beliefs"), name)
