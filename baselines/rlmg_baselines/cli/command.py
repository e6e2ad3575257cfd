"""What the commands share: flags over a TOML file over a stored run, a directory, and an executor."""

import logging
import re
import shlex
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from rlmg_agents import DivergedError, StorageError
from rlmg_agents.runs.progress import Progress, Reporting
from rlmg_agents.runs.run_directory import read_settings, use_access_mode
from rlmg_agents.runs.settings import fingerprint, is_code, walk_settings
from rlmg_agents.runs.sources import digest_sources
from rlmg_baselines.cli import COMMANDS, names
from rlmg_baselines.cli.console import progress_bars
from rlmg_baselines.cli.flags import Parser, as_paths, read_toml
from rlmg_baselines.executors import cluster
from rlmg_baselines.options import adjusted, held
from rlmg_envs.base.code import is_ours
from rlmg_envs.base.config import Config, ConfigError
from rlmg_envs.base.extras import MissingExtraError
from rlmg_envs.core.game import Game

USER_ERRORS = ConfigError, OSError, MemoryError, MissingExtraError, DivergedError
IMPORT_HELP = "A module with classes of yours that a stored run or a TOML file names."
DRAW_HELP = "The measures of a sweep to draw. [all]"
NOWHERE = Path()
"""The ``out`` of a command that keeps no run directory, when none is given."""
_Settings = TypeVar("_Settings", bound=Config)


@dataclass(frozen=True)
class Context:
    """Where and how a command runs: nothing here changes its results."""

    out: Path
    executor: Executor | None
    bars: Callable[[str], Progress | None]
    tensorboard: bool = False
    draw: Sequence[str] = ()


def configure(settings: _Settings, options: Mapping[str, Any]) -> _Settings:
    resolved = names.resolve(options, settings)
    if not settings.is_lenient and not isinstance(options.get("learner"), dict):
        resolved |= _reset_unused_presets(settings, resolved)
    return adjusted(settings, resolved)


def _reset_unused_presets(settings: Config, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the class default of each preset learner option that ``options`` leave without effect.

    For example, ``--gamma 0`` does that to the ``n_step`` of `DQN.tuned`.
    """
    option_names = {path.rpartition(".")[2] for path in options}
    learners = held(adjusted(settings.with_leniency(True), options), "learner")[:1]
    return {
        f"learner.{name}": field.default
        for learner in learners
        if "learner" in type(settings).model_fields
        for name, field in type(learner).model_fields.items()
        if name in learner.model_fields_set - option_names and name in learner.unused()
    }


@dataclass(frozen=True)
class Command(Generic[_Settings]):
    """Its flags are the options of ``defaults``, and of every game and player that those can name."""

    name: str
    defaults: _Settings
    run: Callable[[_Settings, Context], None]
    remarks: dict[str, str] = field(default_factory=dict)
    """Help for options that are written differently here. An empty one hides the option."""
    configure: Callable[[_Settings, Any], _Settings] = configure
    """Applies the options, which are a ChainMap of the flags and the file."""
    positional: str = ""
    """A list option that needs no flag."""
    out_help: str = ""
    """For a command that keeps no run directory: what --out does."""
    distributes: bool = False
    logs: bool = False
    draws: bool = False

    def __call__(self, arguments: list[str]) -> None:
        parsed = self._create_parser(arguments).read(arguments)
        out, resume, assume_unchanged, file, _ = (
            parsed.pop(name, None)
            for name in ("out", "resume", "assume_unchanged", "config", "import")
        )
        context_options = {
            name: parsed.pop(name, None) for name in ("scheduler", "tensorboard", "draw")
        }
        if words := parsed.pop("words", None):
            parsed[self.positional] = words
        options = ChainMap(parsed, as_paths(read_toml(file), _is_table) if file else {})
        # This context draws no bar. It keeps nested calls from drawing their own.
        with Reporting(True, self.name):
            settings = self.configure(
                self._read_stored_settings(resume, out) if resume else self.defaults, options
            )
            if self.out_help:
                self._execute(settings, out.absolute() if out else NOWHERE, **context_options)
                return
            out = resume or out or self._get_default_directory(settings)
            words = _get_resume_arguments(
                arguments, settings, out, assume_unchanged, **context_options
            )
            resume_hint = (
                f"Finished work is kept. To go on: rlmg {self.name} {quote_arguments(words)}"
            )
            try:
                with use_access_mode("assume unchanged" if assume_unchanged else "work"):
                    self._execute(settings, out, **context_options)
            except KeyboardInterrupt:
                raise KeyboardInterrupt(resume_hint if out.exists() else "") from None
            except (BrokenExecutor, CancelledError):
                raise ConnectionError(f"the workers were lost. {resume_hint}") from None
        print(f"Report: {out / 'report.html'}")

    def _get_default_directory(self, settings: _Settings) -> Path:
        sources = [pair for pair in digest_sources(settings, {}).items() if pair[1] != 0]
        return Path("runs", f"{self.name}-{fingerprint(settings, *sources) % 16**6:06x}")

    def _execute(
        self,
        settings: _Settings,
        out: Path,
        scheduler: str | None,
        tensorboard: bool | None,
        draw: list[str] | None,
    ) -> None:
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # We report its failures once.
        with (
            cluster(scheduler) if scheduler else nullcontext() as executor,
            progress_bars() as bars,
        ):
            self.run(settings, Context(out, executor, bars, bool(tensorboard), draw or ()))

    def _read_stored_settings(self, run_directory: Path, out: Path | None) -> _Settings:
        stored = read_settings(run_directory)
        if not isinstance(stored, type(self.defaults)):
            raise StorageError(
                f"{run_directory} holds another command's run ({type(stored).__name__}); "
                "resume it with that command"
            )
        if out and out.resolve() != run_directory.resolve():
            raise ConfigError(
                f"--resume continues in {run_directory} itself; leave out --out {out}"
            )
        return stored

    def _create_parser(self, arguments: list[str]) -> Parser:
        names.import_named(arguments)
        summary = f"{COMMANDS[self.name][0].upper()}{COMMANDS[self.name][1:]}."
        parser = Parser(self.name, summary, explains=not {"-h", "--help"}.isdisjoint(arguments))
        if self.positional:
            parser.add_argument(
                "words",
                nargs="*",
                action="extend",
                metavar=self.positional.upper(),
                help=self.remarks[self.positional],
            )
        parser.add_argument(
            "--out",
            type=Path,
            metavar="DIR",
            help=self.out_help or "The run's directory. [a new one in runs/]",
        )
        parser.add_argument(
            "--config",
            type=Path,
            metavar="FILE",
            help="A TOML file of these options; flags override it.",
        )
        parser.add_argument("--import", action="append", metavar="MODULE", help=IMPORT_HELP)
        if not self.out_help:
            parser.add_argument(
                "--assume-unchanged",
                action="store_true",
                help="Resume even if the code or files that the run uses have changed.",
            )
            parser.add_argument(
                "--resume", type=Path, metavar="DIR", help="Resume the run in this directory."
            )
        if self.distributes:
            parser.add_argument("--scheduler", metavar="ADDRESS", help="Run on a Dask cluster.")
        if self.logs:
            parser.add_argument(
                "--tensorboard", action="store_true", help="Also write the history for TensorBoard."
            )
        if self.draws:
            parser.add_argument(
                "--draw", nargs="+", action="extend", metavar="COLUMN", help=DRAW_HELP
            )
        remarks = names.help_for(self.defaults) | self.remarks | {self.positional: ""}
        for config in self._list_configs(arguments):
            parser.add_options(config, remarks)
        return parser

    def _list_configs(self, arguments: list[str]) -> list[Config | type[Config]]:
        """Return the configs whose options are flags. For a shared name, the first one applies."""
        default_configs = {
            type(e): e for _, e, _ in walk_settings(self.defaults) if isinstance(e, Config)
        }
        known = {
            word: kind
            for config in default_configs
            for option in config.model_fields
            for word, kind in names.kinds(option).items()
        }
        words = {part for argument in arguments for part in re.split("[=:,]", argument)}
        chosen = [kind for word, kind in known.items() if word.partition(":")[0] in words]
        fields = [
            f for kind in chosen if issubclass(kind, Game) for f in kind.model_fields.values()
        ]
        chosen += [
            type(e) for f in fields for _, e, _ in walk_settings(f.default) if isinstance(e, Config)
        ]
        custom_classes = [kind for kind in default_configs if kind not in known.values()]
        order: dict[type[Config], None] = dict.fromkeys(
            [*custom_classes, *chosen, *default_configs, *known.values()]
        )
        return [default_configs.get(kind, kind) for kind in order]


def quote_arguments(arguments: list[str]) -> str:
    """Join ``arguments`` into a command line for this platform's shell."""
    if sys.platform == "win32":
        return " ".join(map(_quote_for_windows, arguments))
    return shlex.join(arguments)


def _quote_for_windows(argument: str) -> str:
    """Unlike `subprocess.list2cmdline`, quote for the shell's metacharacters too, such as ``&``."""
    if re.fullmatch(r"[\w+=:./\\-]+", argument):
        return argument
    # Backslashes are literal, except before a quote.
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", argument).replace('"', r"\"")
    return f'"{escaped}"'


def _is_table(path: str, table: dict[str, Any]) -> bool:
    """Return whether a TOML table is an option's value, rather than part of a dotted path."""
    return "kind" in table or not (path.count(".") or all(map(str.isdigit, table)))


def _get_resume_arguments(
    arguments: list[str],
    settings: Config,
    out: Path,
    assume_unchanged: bool | None,
    scheduler: str | None,
    tensorboard: bool | None,
    draw: list[str] | None,
) -> list[str]:
    parts = [value for _, value, _ in walk_settings(settings)]
    if any(map(is_code, parts)):
        return arguments  # The directory cannot hold it all.
    modules = {type(e).__module__ for e in parts if isinstance(e, Config) and not is_ours(type(e))}
    words = [
        "--resume",
        str(out),
        *(word for name in sorted(modules) for word in ("--import", name)),
    ]
    words += ["--assume-unchanged"] * bool(assume_unchanged) + ["--tensorboard"] * bool(tensorboard)
    words += ["--draw", *draw] if draw else []
    return words + ["--scheduler", str(scheduler)] * bool(scheduler)
