"""Which DQN options help: ``python benchmarks/dqn_options.py``. Prints a Markdown table."""

from functools import partial
from itertools import product

from rlmg_agents import DQN, train
from rlmg_agents.runs.files import Record
from rlmg_agents.runs.jobs import Job, run_jobs
from rlmg_baselines import analysis
from rlmg_baselines.sb3.baselines import in_the_seat, score

TASKS = "rlmg/Forage-v0", "rlmg/Hawk-v0", "rlmg/Mouse-v0"
TARGET = {"target_period": 100}
OPTIONS = {
    "plain": {},
    "target network": TARGET,
    "target, double": TARGET | {"double": True},
    "Huber": {"huber": True},
    "softmax at 0.02": {"temperature": 0.02},
    "3-step": {"n_step": 3},
    "target, double, 3-step": TARGET | {"double": True, "n_step": 3},
    "target, double, 6-step": TARGET | {"double": True, "n_step": 6},
}
SEEDS, TICKS = range(5), 30_000


def trial(task: str, options: dict, seed: int) -> Record:
    game, lineup, _ = in_the_seat(task, DQN(**options))
    return Record({"score": score(task, train(game, lineup, TICKS, seed).trained(), seed)})


if __name__ == "__main__":
    print("| options |", " | ".join(TASKS), "|\n" + "|---" * (len(TASKS) + 1) + "|")
    for name, options in OPTIONS.items():
        jobs = [
            Job("", partial(trial, task, options, seed)) for task, seed in product(TASKS, SEEDS)
        ]
        scores = iter(record.facts["score"] for record in run_jobs(jobs))
        print(
            f"| {name} |",
            " | ".join(str(analysis.mean([next(scores) for _ in SEEDS])) for _ in TASKS),
            "|",
            flush=True,
        )
