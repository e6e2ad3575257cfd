"""Does the jump survive?

No paper says whether sigma still jumps on a network, with more resources, or among DQNs. A jump is here
a fall of sigma by a quarter within 0.06 of epsilon. The first seed finds the steepest such fall, and
the others judge it. The plain game, at both sizes, shows whether the test can see a jump at all.
"""

from typing import Any

import numpy as np

from rlmg_agents import DQN
from rlmg_agents.plots import EPSILON, SIGMA, curve, label
from rlmg_baselines.report.claims import Claim, below, cannot_refute
from rlmg_baselines.report.tables import estimate_mean
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables, steps
from rlmg_baselines.sweeps import Group, Trial
from rlmg_envs import MinorityGame

_STEPS_PER_DROP = 2
_LARGE = Trial(game=MinorityGame(n_agents=4900), rounds=10_000)
_SMALL = Trial(game=MinorityGame(n_agents=900), rounds=4000)
# A small network with a short memory, as near to the paper's quick learners as a DQN comes.
_DQN = DQN(
    hidden=(8,), gamma=0.9, learning_rate=0.03, batch_size=4, memory_size=16, epsilon_decay=1
)
POPULATIONS: dict[str, tuple[str, Trial, dict[str, Any]]] = {
    "plain": ("in the plain game", _LARGE, {}),
    "lattice": ("on a lattice", _LARGE, {"network": "lattice"}),
    "small_world": ("on a small world", _LARGE, {"network": "small_world"}),
    "scale_free": ("on a scale-free graph", _LARGE, {"network": "scale_free"}),
    "three": ("with 3 resources", _LARGE, {"n_resources": 3}),
    "five": ("with 5 resources", _LARGE, {"n_resources": 5}),
    "few": ("among 900 Q-learners", _SMALL, {}),
    "dqn": ("among 900 DQNs", _SMALL.replace(players=[Group(player=_DQN)]), {}),
}


def run(lab: Lab) -> Tables:
    grid = {"epsilon": lab.scale(steps(0.06, 0.6, 0.03), [0.1, 0.3, 0.5])}
    shorter: dict[str, Any] = lab.scale({}, {"n_agents": 100, "rounds": 400})
    return {
        name: lab.sweep(name, trial, grid, seeds=5, **options | shorter)
        for name, (_, trial, options) in POPULATIONS.items()
    }


def judge(tables: Tables) -> Claims:
    is_detected = False  # In the previous population.
    for name, (where, _, _) in POPULATIONS.items():
        first, others = (tables[name].query(f"replicate {test} 0") for test in ("==", ">"))
        sigmas, epsilons = first.sigma_over_n.to_numpy(), first.epsilon.to_numpy()
        start = int(np.argmin(sigmas[_STEPS_PER_DROP:] / sigmas[:-_STEPS_PER_DROP]))
        low, high = epsilons[[start, start + _STEPS_PER_DROP]]
        before, after = (
            estimate_mean(others, "sigma_over_n", epsilon=value) for value in (low, high)
        )
        check = below("the ratio", after / before, 0.75)
        if name == "dqn" and not is_detected:
            check = cannot_refute(check, "as few Q-learners show no jump either")
        is_detected = check.passes
        yield Claim(
            f"sigma jumps {where}",
            "not published",
            f"sigma/N is {before} at {low:g}, {after} at {high:g}",
            check,
        )


def draw(tables: Tables, page: Page) -> None:
    caption = "4,900 Q-learners, unless a panel says otherwise. Each graph has four links a player."
    panels = page.figure("jump_elsewhere", caption, 2, 4, size=(3.1, 2.6), sharex=True)
    for axes, (name, (where, _, _)) in zip(panels, POPULATIONS.items(), strict=True):
        curve(axes, tables[name], "epsilon", "sigma_over_n")
        label(axes, EPSILON, SIGMA, where, ylim=(0, None))
