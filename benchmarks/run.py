"""Time rlmg and its peers side by side: ``python benchmarks/run.py``.

Every contender runs alone, in a process of its own. The first use makes a venv for the peers.
"""

import argparse
import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np

from contests import CONTESTS, GROWTH
from rlmg_agents.plots import PALETTE, encoded, label, panels

DIRECTORY = Path(__file__).parent
_OUR_MODULES = "ours", "numpy_peer", "numba_peer"


class Benchmark:
    def __init__(self, peers: Path, builds: Path, pass_count: int) -> None:
        self.builds, self.pass_count, self._peer_python = builds, pass_count, peers / "bin/python"
        # Some hosts pin OpenBLAS to an old processor, which would handicap whoever uses it.
        self._environment = {
            name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")
        } | {"BUILDS": str(builds)}
        if not self._peer_python.exists():
            venv.create(peers, with_pip=True)
            command = [self._peer_python, "-m", "pip", "install", "-qr", DIRECTORY / "peers.txt"]
            subprocess.run(command, check=True)

    def measure(self, call: str):
        module = call.partition(".")[0]
        python = sys.executable if module in _OUR_MODULES else self._peer_python
        command = [python, "-c", f"import json, {module}; print(); print(json.dumps({call}))"]
        output = subprocess.check_output(command, cwd=DIRECTORY, env=self._environment, text=True)
        print(call, output.splitlines()[-1], file=sys.stderr)
        return json.loads(output.splitlines()[-1])


def format_number(value: float) -> str:
    scales = (1e9, "G"), (1e6, "M"), (1e3, "k")
    scale, suffix = next((pair for pair in scales if value >= pair[0]), (1, ""))
    return f"{value / scale:.3g}{suffix}"


def run_contests(benchmark: Benchmark, output_directory: Path) -> list[str]:
    """Return a table against the peers, and one of our calls against each other."""
    has_builds = benchmark.builds.exists()
    rows = [row for row in CONTESTS if has_builds or not row.theirs.startswith("c_peer")]
    timings = {call: [] for row in rows for call in (row.ours, row.theirs)}
    for _ in range(benchmark.pass_count):
        for call, rates in timings.items():
            rates.append(benchmark.measure(call)["rate"])
    heading = ["| work | unit | rlmg | against | its rate | ratio |", "|---" * 6 + "|"]
    external, internal, ratios = [], [], {}
    for row in rows:
        ours, theirs = (np.median(timings[call]) for call in (row.ours, row.theirs))
        cells = row.work, row.unit, format_number(ours), row.peer, format_number(theirs)
        is_external = not row.theirs.startswith("ours") or row.peer == "SB3"
        line = f"| {' | '.join(cells)} | {format_ratio(ours / theirs)} |"
        (external if is_external else internal).append(line)
        if is_external:
            ratios[f"{row.work}, against {row.peer}"] = ours / theirs
    draw_ratios(ratios, output_directory / "speed.png")
    return [*heading, *external, "", *heading, *internal]


def format_ratio(ratio: float) -> str:
    return f"{float(f'{ratio:.2g}'):g}x"


def draw_ratios(ratios: dict[str, float], path: Path) -> None:
    figure, (axes,) = panels(size=(8.5, 0.25 * len(ratios) + 0.6))
    bars = axes.barh(list(ratios), list(ratios.values()), color=PALETTE[0])
    axes.bar_label(bars, fmt=format_ratio, padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_ylim(len(ratios), -1)
    limits = min(ratios.values()) / 2, 2 * max(ratios.values())
    label(axes, "times faster than the peer", xscale="log", xlim=limits)
    path.write_bytes(encoded(figure, "png"))


def measure_growth(benchmark: Benchmark, output_directory: Path) -> list[str]:
    lines = ["| cost | size: nanoseconds |", "|---|---|"]
    figure, (axes,) = panels(size=(9, 4))
    for name, (call, sizes) in GROWTH.items():
        costs = [1e9 / benchmark.measure(call.format(size))["rate"] for size in sizes]
        axes.loglog(sizes, costs, "o-" if len(axes.lines) < len(PALETTE) else "s:", label=name)
        points = (f"{n:,}: {format_number(cost)}" for n, cost in zip(sizes, costs, strict=True))
        lines.append(f"| {name} | {'; '.join(points)} |")
    label(axes, "players, animals or items in one world", "nanoseconds for each, per step")
    axes.legend(fontsize=8, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    (output_directory / "growth.png").write_bytes(encoded(figure, "png"))
    byte_count = benchmark.measure("ours.bytes_per_player()")
    return [*lines, "", f"Peak memory at 10 million players: {byte_count:.0f} bytes each."]


def measure_waits(benchmark: Benchmark, output_directory: Path) -> list[str]:
    waits = benchmark.measure("ours.waits()")
    rows = [f"| {name} | {format_number(1000 * seconds)} |" for name, seconds in waits.items()]
    return ["| wait | milliseconds |", "|---|---|", *rows]


def main() -> None:
    parts = {"contests": run_contests, "growth": measure_growth, "waits": measure_waits}
    peers = DIRECTORY.parent / ".venv-peers"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--peers", type=Path, default=peers, help="the peers' venv")
    parser.add_argument(
        "--builds",
        type=Path,
        default=peers / "builds",
        help="the C and C++ peers, as docs/speed.md describes; without it, they are left out",
    )
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"), help="for the charts")
    parser.add_argument("--passes", type=int, default=2, help="times through the contests")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(options.peers.absolute(), options.builds.absolute(), options.passes)
    for name in options.only:
        print("\n".join(parts[name](benchmark, options.out)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
