"""The evolution paper's own run

10 hawks and 10 mice, 60 generations of 30,000 ticks. This is `evolve()` as it stands, with a fixed
target. One run cannot tell selection from drift, so the verdicts are in the other studies.
"""

import pandas as pd

from rlmg_agents import DQN_GENES, Evolution
from rlmg_baselines.report.evolution import describe
from rlmg_baselines.studies.evolution import late
from rlmg_baselines.studies.lab import Lab, Page, Tables


def run(lab: Lab) -> Tables:
    config = lab.scale(Evolution(), Evolution(generations=6, ticks=500))
    return {"champions": lab.trials("paper", lab.evolve("paper", config))}


def draw(tables: Tables, page: Page) -> None:
    evolved = tables["champions"].evolved
    describe(page, evolved, tables["champions"])
    columns = [*(gene.name for gene in DQN_GENES), "parameters"]
    means = pd.DataFrame({column: late(evolved.table, column).iloc[0] for column in columns})
    page.tables["Means over the last quarter of the generations."] = means.reset_index()
