"""Zhang et al., Nonlinear Dyn. 95, 1627 (2019): Q-learners among players who drift."""

from typing import Any

import numpy as np

from rlmg_agents import QLearning
from rlmg_baselines import analysis
from rlmg_baselines.sweeps import Group, Trial
from rlmg_envs import Drifting, MinorityGame

P, PERIOD, _SETTLED = 0.2, 2000, slice(1500, 2000)
MIXED = Trial(
    game=MinorityGame(n_agents=5000),
    players=(
        Group(player=QLearning(alpha=0.9, epsilon=0.02), share=0.02),
        Group(player=Drifting(p=P, period=PERIOD)),
    ),
    rounds=2 * PERIOD,
    discard=0,
)
SHARE = "learners' share on resource 0"


def _learners_share(trial: Trial, seed: int) -> tuple[Any, Any]:
    run = trial.play(seed)
    return run.group_attendance[:, 0, 0] / run.group_attendance[0, 0].sum(), run.attendance


def settled(trial: Trial, seed: int) -> dict[str, Any]:
    shares, attendance = (values[_SETTLED] for values in _learners_share(trial, seed))
    wins = np.mean(attendance[:, 0] <= trial.game.n_agents / 2)
    return {"rho": shares.mean(), "kappa": analysis.kappa(shares), "one_sided": abs(2 * wins - 1)}


def course(trial: Trial, seed: int) -> dict[str, Any]:
    shares, _ = _learners_share(trial, seed)
    before, after = shares[_SETTLED].mean(), shares[PERIOD:][_SETTLED].mean()
    return {"shares": shares, "rho": before, "rho_after": after}
