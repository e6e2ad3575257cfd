"""``rlmg report``."""

from importlib import import_module
from pathlib import Path

from rlmg_agents import StorageError
from rlmg_agents.runs.jobs import StoredOnly
from rlmg_agents.runs.run_directory import use_access_mode
from rlmg_baselines.cli import COMMANDS
from rlmg_baselines.cli.command import DRAW_HELP, IMPORT_HELP, Context
from rlmg_baselines.cli.console import progress_bars
from rlmg_baselines.cli.flags import Parser
from rlmg_baselines.cli.names import import_named
from rlmg_baselines.loading import read_finished_settings
from rlmg_envs.base.config import ConfigError


def main(arguments: list[str]) -> None:
    import_named(arguments)
    parser = Parser("report", "Rebuild a finished run's report and figures from its stored data.")
    parser.add_argument("directory", type=Path, metavar="DIR", help="The run's directory.")
    parser.add_argument("--import", action="append", metavar="MODULE", help=IMPORT_HELP)
    parser.add_argument("--draw", nargs="+", action="extend", metavar="COLUMN", help=DRAW_HELP)
    for flag in ("--game", "--learner"):
        parser.add_argument(flag, metavar="MODULE:CLASS", help="The same as --import MODULE.")
    parsed = parser.read(arguments)
    for name in parsed.keys() & {"game", "learner"}:
        if ":" not in parsed[name]:
            raise ConfigError(f"--{name} {parsed[name]} would do nothing, as the run has its own")
    out = parsed["directory"]
    commands = [
        import_module(f"{__package__}.{name}").main for name in COMMANDS if name != "report"
    ]
    settings = read_finished_settings(out)
    command = next(
        (candidate for candidate in commands if type(candidate.defaults) is type(settings)), None
    )
    if command is None:
        raise StorageError(
            f"{out} was not written by a command; read it with the Python that wrote it"
        )
    if "draw" in parsed and not command.draws:
        raise ConfigError(f"--draw chooses among a sweep's measures, and {out} is no sweep")
    with progress_bars() as bars, use_access_mode("redraw"):
        command.run(settings, Context(out, StoredOnly(), bars, draw=parsed.get("draw", ())))
    print(f"Report: {out / 'report.html'}")
