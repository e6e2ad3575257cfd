"""The jump in sigma

10,000 Q-learners share two resources. Past a critical exploration rate their irregular swings give
way to period two, and sigma drops at once.
"""

from rlmg_agents.plots import EPSILON, GUIDE, SIGMA, curve, label
from rlmg_baselines import analysis
from rlmg_baselines.report.claims import Claim, above, below, every, near
from rlmg_baselines.report.tables import estimate_mean, format_list
from rlmg_baselines.studies.lab import Claims, Lab, Page, Tables, steps
from rlmg_baselines.studies.phase import BASE_TRIAL, EPSILON_C, RANDOM_SIGMA

_FULL_EPSILONS = sorted([0.01, 0.05, 0.23, 0.25, *steps(0.02, 0.3, 0.02), *steps(0.35, 1, 0.05)])
_BRIEF_EPSILONS = [0.01, 0.06, 0.12, 0.18, *steps(0.22, 0.26, 0.01), 0.3, 0.5, 0.8, 1.0]
_MINIMAL_ROUNDS = 2000


def run(lab: Lab) -> Tables:
    epsilons = lab.scale(
        _BRIEF_EPSILONS if lab.brief else _FULL_EPSILONS,
        [0.01, 0.1, 0.2, 0.3, 0.5, 1.0],
    )
    rounds = _MINIMAL_ROUNDS if lab.quick and lab.brief else BASE_TRIAL.rounds
    return {"sigma": lab.sweep("sigma", BASE_TRIAL, {"epsilon": epsilons}, rounds=rounds)}


def judge(tables: Tables) -> Claims:
    table = tables["sigma"]
    estimate = analysis.epsilon_c(table.epsilon, table.sigma_over_n)
    before, after, *later = (
        estimate_mean(table, "sigma_over_n", epsilon=epsilon)
        for epsilon in (0.22, 0.25, 0.3, 0.5, 0.8)
    )
    yield Claim(
        "sigma jumps at a critical epsilon",
        "0.235",
        f"{estimate}; sigma/N is {before} at 0.22, {after} at 0.25",
        every(
            near("epsilon_c", estimate, EPSILON_C, 0.01), below("the ratio", after / before, 0.75)
        ),
    )
    yield Claim(
        "Above the jump, sigma rises to a peak and falls (epsilon = 0.3, 0.5, 0.8)",
        "a peak",
        format_list(later),
        every(*(above("the middle minus each end", later[1] - end) for end in later[::2])),
    )


def draw(tables: Tables, page: Page) -> None:
    table = tables["sigma"]
    estimate = analysis.epsilon_c(table.epsilon, table.sigma_over_n)
    caption = "Fluctuation of attendance against the exploration rate."
    (axes,) = page.figure("jump", caption, size=(6.5, 3.8))
    curve(axes, table, "epsilon", "sigma_over_n", label="simulated")
    axes.axvline(
        estimate.value, color="#c94c18", linewidth=0.9, label=rf"$\epsilon_c$ = {estimate}"
    )
    axes.axhline(RANDOM_SIGMA, label="random play", **GUIDE)
    label(axes, EPSILON, SIGMA, r"$N$ = 10,000, $\alpha$ = 0.3, $\gamma$ = 0.9", ylim=(0, None))
