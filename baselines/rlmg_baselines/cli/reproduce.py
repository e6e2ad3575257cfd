"""``rlmg reproduce``."""

from rlmg_baselines.cli.command import Command, Context
from rlmg_baselines.cli.console import show_claims
from rlmg_baselines.studies import CHOICES, Reproduction, reproduce


def run(settings: Reproduction, context: Context) -> None:
    show_claims(reproduce(settings, context.out, context.executor, context.bars))


_REMARKS = {"studies": f"Any of: {', '.join(CHOICES)}. [minority]"}
main = Command(
    "reproduce", Reproduction(), run, remarks=_REMARKS, positional="studies", distributes=True
)
