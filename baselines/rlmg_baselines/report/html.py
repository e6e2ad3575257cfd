"""Writing sections as one self-contained HTML file."""

import base64
from dataclasses import dataclass, field
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from rlmg_agents.plots import encoded
from rlmg_agents.runs.files import StorageError
from rlmg_agents.runs.run_directory import RunDirectory
from rlmg_agents.runs.settings import format_settings
from rlmg_baselines.report.claims import Check, Claim, Verdict

_PIXELS_PER_INCH = 100


@dataclass(repr=False)
class Section:
    """A part of a report, such as one study's."""

    name: str
    title: str
    introduction: str = ""
    claims: list[Claim] = field(default_factory=list)
    figures: dict[str, tuple[Figure | bytes, str]] = field(default_factory=dict)
    """By file name: a figure, or a GIF's bytes, and its caption."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """By caption."""
    settings: dict[str, Any] = field(default_factory=dict)
    """By name: the configs behind the data."""
    seeds: dict[str, list[int]] = field(default_factory=dict)
    listing: str = ""
    """Source code for the reader to copy."""

    def __repr__(self) -> str:
        counts = (f"{len(getattr(self, part))} {part}" for part in ("claims", "figures", "tables"))
        return f"<Section {self.title!r}: {', '.join(counts)}>"


def _png_and_pdf(figure: Figure) -> dict[str, bytes]:
    png = encoded(figure, "png")
    figure.set_layout_engine("none")  # To lay it out again would take as long as to draw it.
    return {"png": png, "pdf": encoded(figure, "pdf")}


def write_report(run_directory: RunDirectory, title: str, sections: list[Section]) -> None:
    """Write ``report.html``, each figure as PNG and PDF, and any verdicts as ``claims.csv``."""
    if not run_directory.is_writable:
        return
    pictures = {}
    for section in sections:
        for name, (figure, _) in section.figures.items():
            files = {"gif": figure} if isinstance(figure, bytes) else _png_and_pdf(figure)
            for kind, content in files.items():
                run_directory.write(f"figures/{name}.{kind}", content)
            kind, content = next(iter(files.items()))
            width = (
                None
                if isinstance(figure, bytes)
                else round(_PIXELS_PER_INCH * figure.get_figwidth())
            )
            pictures[name] = f"data:image/{kind};base64,{base64.b64encode(content).decode()}", width
    claims = [
        (section.name, c.statement, c.published, c.measured, c.check.criterion, c.check.verdict)
        for section in sections
        for c in section.claims
    ]
    if claims:
        columns = "study", "claim", "published", "measured", "criterion", "verdict"
        run_directory.write(
            "claims.csv",
            pd.DataFrame(claims, columns=columns).to_csv(index=False).encode("utf-8-sig"),
        )
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("rlmg_baselines.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["settings"] = format_settings
    templates.filters["cell"] = lambda value: f"{value:.4g}" if isinstance(value, float) else value
    page = templates.get_template("report.html.j2").render(
        title=title,
        sections=sections,
        pictures=pictures,
        settings=run_directory.settings,
        counts={verdict: sum(claim[-1] == verdict for claim in claims) for verdict in Verdict},
    )
    run_directory.write("report.html", page)


def read_report(run_directory: RunDirectory, names: list[str]) -> list[Section]:
    """Return these sections' verdicts and data, as they were written beside a report."""
    if not (run_directory.path / "report.html").exists():
        raise StorageError(
            f"an earlier rlmg left {run_directory.path} unfinished; use a new directory"
        )
    sections = {name: Section(name, name) for name in names}
    for name, section in sections.items():
        for file in sorted(run_directory.path.glob(f"data/{name}_*.csv")):
            section.tables[file.stem] = pd.read_csv(file)
    if (file := run_directory.path / "claims.csv").exists():
        for row in pd.read_csv(file, dtype=str).itertuples():
            check = Check(Verdict(row.verdict), row.criterion)
            section = sections.setdefault(row.study, Section(row.study, row.study))
            section.claims.append(Claim(row.claim, row.published, row.measured, check))
    return list(sections.values())
