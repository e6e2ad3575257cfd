"""``rlmg sweep``."""

from collections import ChainMap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlmg_agents.runs.run_directory import RunDirectory
from rlmg_baselines.cli import command, names
from rlmg_baselines.cli.command import Command, Context
from rlmg_baselines.cli.console import show_table
from rlmg_baselines.cli.flags import as_paths, assignments, literal
from rlmg_baselines.report.html import Section, write_report
from rlmg_baselines.sweeps import MOST_RUNS, Sweep, as_csv, refuse_swept
from rlmg_baselines.sweeps.figures import sweep_figures, sweep_means
from rlmg_baselines.sweeps.measures import BUILT_IN_MEASURES, UNIT_PER_ROUND, resolve_stored_measure
from rlmg_envs.base.config import ConfigError, unknown, validate_integer

_ROWS_SHOWN = 40


def configure(settings: Sweep, options: ChainMap[str, Any]) -> Sweep:
    fixed_options = {
        name: value for name, value in options.items() if name not in ("grid", "points")
    }
    if isinstance(measure := fixed_options.get("measure"), str) and ":" not in measure:
        if measure not in BUILT_IN_MEASURES:
            raise ConfigError(unknown("measure", measure, [*BUILT_IN_MEASURES, "MODULE:FUNCTION"]))
        fixed_options["measure"] = BUILT_IN_MEASURES[measure]
    settings = settings.replace(measure=resolve_stored_measure(settings.measure))
    # An option may take effect only with the grid's values; `check` decides.
    is_lenient = settings.is_lenient
    settings = command.configure(settings.with_leniency(True), fixed_options)
    if "grid" in options:
        axes = as_paths(assignments("grid", options["grid"]), lambda _, table: "kind" in table)
        grid = {
            name: [
                names.resolve_option(name, value, settings, options)
                for value in _parse_axis(name, axis)
            ]
            for name, axis in axes.items()
        }
        settings = settings.replace(grid=grid)
    if "points" in options:
        points = [
            {
                name: names.resolve_option(name, value, settings, options)
                for name, value in row.items()
            }
            for row in _read_points(options["points"])
        ]
        settings = settings.replace(points=points)
    settings, flags = settings.with_leniency(is_lenient), options.maps[0]
    refuse_swept(flags if flags.keys() & {"grid", "points"} else options, settings.option_names)
    settings.check()
    return settings


def _read_points(entries: Any) -> list[dict[str, Any]]:
    """Return the options of each point. ``entries`` are TOML tables, or the names of CSV files."""
    points = []
    for entry in entries if isinstance(entries, list) else [entries]:
        if isinstance(entry, dict):
            points.append(as_paths(entry, lambda _, table: "kind" in table))
            continue
        try:
            table = pd.read_csv(Path(str(entry)), dtype=str, na_filter=False, skipinitialspace=True)
        except ValueError as error:
            raise ConfigError(f"points={entry!r} is not a UTF-8 CSV file: {error}") from None
        if table.empty:
            raise ConfigError(
                f"points={entry!r} has no rows; give a header, then a row for each point"
            )
        table = table.drop(columns="Unnamed: 0", errors="ignore")  # The index that pandas writes.
        points += [
            {name.replace("-", "_"): literal(text) for name, text in row.items()}
            for row in table.to_dict("records")
        ]
    return points


def _parse_axis(name: str, argument: Any) -> list[Any]:
    if isinstance(argument, str) and ":" in argument and not argument[0].isalpha():
        ends = literal(argument.split(":"))
        if len(ends) != 3 or not all(isinstance(endpoint, (int, float)) for endpoint in ends):
            raise ConfigError(f"{name}={argument}: write a range as LOW:HIGH:COUNT")
        count = validate_integer(f"the count of {name}", ends[2], 1, MOST_RUNS)
        spaced = [float(f"{value:.12g}") for value in np.linspace(ends[0], ends[1], count)]
        return spaced if any(value % 1 for value in spaced) else [int(value) for value in spaced]
    values = literal(argument) if isinstance(argument, str) else argument
    if isinstance(values, str):
        values = literal(values.split(","))
    return list(values) if isinstance(values, (list, tuple)) else [values]


def run(settings: Sweep, context: Context) -> None:
    with RunDirectory(context.out, settings) as run_directory:
        table = settings.table(run_directory, context.executor, context.bars("runs"))
        run_directory.write("sweep.csv", as_csv(table))
        axes, caption = settings.option_names, "Means over seeds; every run is in sweep.csv."
        means = sweep_means(table, axes)
        if units := table.attrs["units"]:
            caption += f" In units {UNIT_PER_ROUND}: {', '.join(units)}."
        section = Section(
            "sweep",
            "A sweep",
            tables={caption: means},
            settings={"sweep": settings},
            seeds={"sweep": table.seed.tolist()},
        )
        for name, figure, legend in sweep_figures(table, context.draw):
            section.figures[name] = figure, legend
        write_report(run_directory, "rlmg sweep", [section])
    show_table(means.head(_ROWS_SHOWN), caption)


main = Command("sweep", Sweep(), run, {"ignored": ""}, configure, distributes=True, draws=True)
