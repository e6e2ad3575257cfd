"""The ``rlmg`` command. Only the chosen command is imported, so that ``--help`` is quick."""

import argparse
import io
import os
import sys
from importlib import import_module

COMMANDS = {
    "demo": "a short tour: a sweep, an evolution, and a report of both",
    "simulate": "play one game, and count the choices in every round",
    "sweep": "play a game over a grid of options and seeds",
    "train": "train learners in any game, and save them",
    "evolve": "evolve learners' hyperparameters, with a penalty for model size",
    "evaluate": "score scripted, saved or SB3 players",
    "baseline": "train and score SB3 and our learners on the Gymnasium ids",
    "reproduce": "repeat the papers' experiments, and test their claims",
    "watch": "show a game in a window or a GIF, or steer an animal",
    "report": "rebuild a run's report from its stored data",
}
USAGE_ERROR, INTERRUPTED = 2, 130


def main(arguments: list[str] | None = None) -> int:
    """Run a command, and return its exit status. A user's mistake is one message, not a traceback."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows code page may lack a symbol.
        sys.stdout.reconfigure(errors="backslashreplace")
    name = arguments[0] if arguments else "--help"
    if name not in COMMANDS:
        return _handle_missing_command(name)
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        import_module(f"{__name__}.{name}").main(arguments[1:])
    except KeyboardInterrupt as stop:
        print(f"\nStopped. {stop}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        os._exit(INTERRUPTED)  # A normal exit would wait for any thread that is still compiling.
    except Exception as error:
        from rlmg_baselines.cli.command import USER_ERRORS

        if not isinstance(error, USER_ERRORS):
            raise
        print(f"rlmg {name}: {error}", file=sys.stderr)
        return USAGE_ERROR
    return 0


def _handle_missing_command(word: str) -> int:
    if not word.startswith("-"):
        from rlmg_envs.base.config import unknown

        print(f"rlmg: {unknown('command', word, COMMANDS)}", file=sys.stderr)
        return USAGE_ERROR
    from importlib.metadata import version

    parser = argparse.ArgumentParser(
        "rlmg", description="Multi-agent reinforcement learning. Each command has its own --help."
    )
    parser.add_argument("--version", action="version", version=f"rlmg {version('rlmg')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    parser.parse_args([word])  # Prints help, the version or an error, and exits.
    return USAGE_ERROR
