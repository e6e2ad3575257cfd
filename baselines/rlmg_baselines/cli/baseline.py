"""``rlmg baseline``."""

from contextlib import nullcontext
from importlib import import_module

from rlmg_agents.runs.escaping import format_csv
from rlmg_agents.runs.run_directory import RunDirectory
from rlmg_baselines.cli.command import Command, Context
from rlmg_baselines.cli.console import show_table
from rlmg_baselines.executors import processes
from rlmg_baselines.report.html import Section, write_report
from rlmg_baselines.sb3.baselines import OURS, Baselines, final_scores, run_baselines, time_to_match
from rlmg_baselines.sb3.figure import race_figure


def run(settings: Baselines, context: Context) -> None:
    if not context.executor and set(settings.algorithms) - set(OURS):
        # Fail before any training if SB3 is missing.
        import_module("rlmg_baselines.sb3.models")
    with (
        RunDirectory(context.out, settings) as run_directory,
        nullcontext(context.executor) if context.executor else processes() as executor,
    ):
        table = run_baselines(settings, run_directory, executor, context.bars("runs"))
        run_directory.write("baselines.csv", format_csv(table))
        tables = {"Reward per episode: means over seeds, with 95% intervals.": final_scores(table)}
        if len(race := time_to_match(table)):
            tables["Training time for our learners to reach the final scores of SB3's."] = race
        section = Section("baselines", "Baselines", tables=tables)
        section.figures["race"] = (
            race_figure(table),
            "Score against training time: means over seeds.",
        )
        write_report(run_directory, "rlmg baseline", [section])
    for caption, shown in tables.items():
        show_table(shown, caption)


main = Command("baseline", Baselines(), run)
