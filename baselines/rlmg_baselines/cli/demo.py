"""``rlmg demo``."""

from rlmg_baselines.cli.command import Command, Context
from rlmg_baselines.cli.console import show_claims, show_table
from rlmg_baselines.executors import processes
from rlmg_baselines.studies import Demo, demo
from rlmg_baselines.studies.evolution import short_evolution


def run(settings: Demo, context: Context) -> None:
    print("Sweeping epsilon for 10,000 Q-learners, then evolving DQNs. A first run also compiles.")
    with processes() as compiler_pool:  # One process compiles on only one core.
        compiler_pool.submit(short_evolution.compile_kernels)
        sections = demo(settings, context.out, context.executor, context.bars)
    show_claims(sections)
    for caption, table in sections[-1].tables.items():
        show_table(table, f"{sections[-1].title}. {caption}")
    for name in ("jump", "short_evolution_genes"):
        print(f"Figure: {context.out / 'figures' / name}.png")


main = Command("demo", Demo(), run)
