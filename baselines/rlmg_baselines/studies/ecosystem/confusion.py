"""Whether confusion makes learning prey flock

Thirty mice share one PPO policy and steer continuously. Three faster, scripted hawks wait 10 ticks
after each attack. With confusion, an attack succeeds one time in N, for N mice within 2 of its
target. In the control every attack succeeds. The trained mice are measured in new worlds.
"""

import pandas as pd

from rlmg_agents import PPO, Training, track, train
from rlmg_agents.plots import GUIDE, label
from rlmg_baselines import analysis
from rlmg_baselines.report.claims import Claim, above, below
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables
from rlmg_baselines.sweeps import Group, Trial
from rlmg_envs import PredatorPrey, Random

_CHASE = PredatorPrey(
    n_hawks=3,
    n_mice=30,
    actions="continuous",
    stride={"hawk": 0.5, "mouse": 0.35},
    turn=30,
    handling_ticks=10,
)
_WORLDS, _SAMPLES = 16, 20
_MEASURES = {
    "distance": "distance to the nearest mouse",
    "alignment": "alignment with it",
    "caught": "captures of a mouse in 1,000 ticks",
}


def flocking(trial: Trial, seed: int) -> dict[str, float]:
    """Of trained mice and of random ones, after they have had a tenth of the training to settle."""
    trained = train(trial.game, trial.lineup(), trial.rounds, seed, n_worlds=_WORLDS).trained(
        "mouse"
    )
    every, size, samples = max(1, trial.rounds // 10 // _SAMPLES), trial.game.world_size, {}
    for prefix, mice in ("", trained), ("random_", Random()):
        ticks = every * _SAMPLES
        test = Training(trial.game, {"mouse": mice}, seed + 1, n_worlds=_WORLDS, window=ticks)
        tracks = track(test.run(ticks), ticks, every).of("mouse")
        captures = test.totals("captures")[1][:, test.worlds.species["mouse"]]
        samples[f"{prefix}distance"] = analysis.neighbour_distance(tracks.positions, size).mean()
        samples[f"{prefix}alignment"] = analysis.alignment(
            tracks.positions, tracks.headings, size
        ).mean()
        samples[f"{prefix}caught"] = captures.mean() * 1000 / ticks
    return samples


def run(lab: Lab) -> Tables:
    mice = Group(player=PPO(hidden=(32, 32)), species="mouse")
    trial = Trial(game=_CHASE, players=(mice,), rounds=lab.scale(8000, 40))
    return {
        "control": lab.sweep("control", trial, {}, flocking, seeds=10),
        "confusion": lab.sweep("confusion", trial, {}, flocking, seeds=10, confusion_radius=2.0),
    }


def judge(tables: Tables) -> Claims:
    for statement, measure, check in (
        ("Confusion brings learning prey closer together", "distance", below),
        ("Confusion makes them head the same way as their neighbours", "alignment", above),
    ):
        confused, control = (
            analysis.mean(tables[name][measure]) for name in ("confusion", "control")
        )
        yield Claim(
            statement,
            "a hypothesis",
            f"{measure} {confused} with confusion, and {control} without",
            check("their difference", confused - control),
        )


def draw(tables: Tables, page: Page) -> None:
    runs = pd.concat(table.assign(hawks=name) for name, table in tables.items())
    caption = "A dot is one replicate's trained mice. Dashes are random mice."
    panels = page.figure("confusion", caption, columns=3, size=(3, 3.2))
    for axes, (measure, name) in zip(panels, _MEASURES.items(), strict=True):
        for x, table in enumerate(tables.values()):
            spread = 0.4 * (table.replicate / table.replicate.max() - 0.5)
            axes.plot(x + spread, table[measure], "o", markersize=4)
            axes.plot([x - 0.35, x + 0.35], [table[f"random_{measure}"].mean()] * 2, **GUIDE)
        axes.set_xticks(range(len(tables)), list(tables))
        label(axes, y=name)
    columns = [prefix + measure for prefix in ("", "random_") for measure in _MEASURES]
    page.means("Trained and random mice", runs.groupby("hawks")[columns])
