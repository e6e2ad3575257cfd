"""What the commands print: progress bars with time left, tables and verdicts."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from rlmg_agents.runs.progress import Reporting

if TYPE_CHECKING:
    from rlmg_baselines.report.html import Section
    from rlmg_baselines.studies.lab import Bars

_MAX_TABLE_WIDTH = 10_000  # Columns. Rich would otherwise truncate cells to fit the terminal.
_COLOURS = {"reproduced": "green", "not reproduced": "red", "inconclusive": "yellow"}


@contextmanager
def progress_bars() -> Iterator["Bars"]:
    """Yield a function that creates a named progress bar. All are closed on exit."""
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(Reporting(True, name))


def show_table(table: Any, title: str = "") -> None:
    """Print a DataFrame. Cells are text, whatever they hold."""
    rich_table = Table(*(Column(Text(str(name))) for name in table.columns), box=box.SIMPLE_HEAD)
    for row in table.itertuples(index=False):
        rich_table.add_row(
            *(Text(f"{cell:.5g}" if isinstance(cell, float) else str(cell)) for cell in row)
        )
    print(title, end="")
    Console(width=_MAX_TABLE_WIDTH).print(rich_table)


def show_claims(sections: list["Section"]) -> None:
    console = Console(soft_wrap=True)
    for section in sections:
        if section.claims:
            console.print(Text(section.title, "bold"))
        for claim in section.claims:
            verdict = Text(f"  {claim.check.verdict:15}", _COLOURS[claim.check.verdict])
            console.print(verdict + Text(f"{claim.statement}: {claim.measured}"))
