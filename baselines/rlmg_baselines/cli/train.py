"""``rlmg train``."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pandas as pd

from rlmg_agents import Training
from rlmg_agents.runs.escaping import format_csv, make_file_stems
from rlmg_agents.runs.run_directory import RunDirectory
from rlmg_agents.training.figures import get_history_units, training_figure
from rlmg_baselines.cli.command import Command, Context
from rlmg_baselines.cli.console import show_table
from rlmg_baselines.report.html import Section, write_report
from rlmg_baselines.report.tensorboard import require_tensorboard, to_tensorboard
from rlmg_baselines.single_runs import TrainingRun


def run(settings: TrainingRun, context: Context) -> None:
    log = (
        _create_logger(context.out / "tensorboard", settings)
        if context.tensorboard
        else lambda _: None
    )
    with RunDirectory(context.out, settings, length_option="ticks") as log_directory:
        training = settings.play(log_directory, context.bars("ticks"), log)
        log(training)
        stems = make_file_stems(settings.learner_species())
        files = {species: f"{stem}.safetensors" for species, stem in stems.items()}
        for species, name in files.items():
            log_directory.write(name, training.trained(species).record())
        history = training.history()
        log_directory.write("history.csv", format_csv(history))
        last = history[history.tick == training.tick].drop(columns="reward")
        units = [
            f"{name}: {unit}" for name, unit in get_history_units(history).items() if name in last
        ]
        caption = f"The last window ({'; '.join(units)})."
        section = Section("training", "Training", tables={caption: last})
        section.figures["training"] = training_figure(history)
        write_report(log_directory, "rlmg train", [section])
    show_table(last, caption)
    for name in files.values():
        print(f"Saved: {context.out / name}")


def _create_logger(log_directory: Path, settings: TrainingRun) -> Callable[[Training], None]:
    """Return a function that logs each window once, as it ends. Resuming rewrites the log."""
    require_tensorboard()
    logged = 0

    def log(training: Training) -> None:
        nonlocal logged
        earlier_logs = [] if logged else list(log_directory.glob("events.out.tfevents.*"))
        history: pd.DataFrame = training.history()
        is_whole = (history.tick % training.window == 0) | (history.tick == settings.ticks)
        if len(new := history[is_whole & (history.tick > logged)]):
            to_tensorboard(new, log_directory)
            logged = new.tick.max()
            for path in earlier_logs:  # Only now, so that an interruption leaves one of the two.
                with suppress(PermissionError):  # On Windows, if TensorBoard has it open.
                    path.unlink()

    return log


main = Command("train", TrainingRun(), run, logs=True)
