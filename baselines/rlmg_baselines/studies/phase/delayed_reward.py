"""A reward delayed by one round

The paper contrasts itself with an earlier model that it only sketches. This is our reconstruction,
so it judges no claim. N = 5,001, alpha = gamma = 0.9, epsilon = 0.02.
"""

from typing import Any

import numpy as np

from rlmg_agents.plots import label
from rlmg_baselines import analysis
from rlmg_baselines.studies.lab import Lab, Page, Tables
from rlmg_baselines.studies.phase import BASE_TRIAL
from rlmg_baselines.sweeps import Trial


def bursts(trial: Trial, seed: int) -> dict[str, Any]:
    shares = trial.play(seed).attendance[:, 0] / trial.game.n_agents
    spread = analysis.sigma(shares, 0.5)
    return {
        "shares": shares[:3000],
        "sigma_over_n": spread,
        "kurtosis": np.mean((shares - 0.5) ** 4) / spread**4,
        "bursts": np.mean(np.abs(shares - 0.5) > 0.1),
    }


def run(lab: Lab) -> Tables:
    options: dict[str, Any] = {"n_agents": 5001, "alpha": 0.9, "epsilon": 0.02}
    return {"delay": lab.sweep("delay", BASE_TRIAL, {"reward_delay": [0, 1]}, bursts, 6, **options)}


def draw(tables: Tables, page: Page) -> None:
    runs, caption = tables["delay"].groupby("reward_delay"), "3,000 rounds, after 10,000 discarded."
    axes = page.figure("delay", caption, 1, 2, size=(5.5, 3), sharey=True)
    for panel, (delay, part) in zip(axes, runs, strict=True):
        panel.plot(part.shares.iloc[0], linewidth=0.4)
        label(panel, "round", r"share $\rho_1$", "delayed reward" if delay else "immediate reward")
    caption = "Bursts are the share of rounds with over 60% on one side."
    page.means(caption, runs[["sigma_over_n", "bursts", "kurtosis"]])
