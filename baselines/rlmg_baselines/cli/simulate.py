"""``rlmg simulate``."""

from rlmg_agents.runs.escaping import format_csv
from rlmg_agents.runs.run_directory import RunDirectory
from rlmg_baselines.cli.command import Command, Context
from rlmg_baselines.cli.console import show_table
from rlmg_baselines.report.html import write_report
from rlmg_baselines.report.runs import describe_game
from rlmg_baselines.single_runs import SimulationRun


def run(settings: SimulationRun, context: Context) -> None:
    with RunDirectory(context.out, settings) as run_directory:
        played = settings.play(run_directory, context.bars("rounds"))
        run_directory.write("attendance.csv", format_csv(played.table.reset_index()))
        section = describe_game(settings.trial.game, settings.trial, played)
        write_report(run_directory, "rlmg simulate", [section])
    for caption, shown in section.tables.items():
        show_table(shown, caption)


main = Command("simulate", SimulationRun(), run)
