"""Experiments: analysis, sweeps, the papers' studies, baselines, reports and the command line."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlmg_baselines.loading import load_run
    from rlmg_baselines.report.tensorboard import to_tensorboard
    from rlmg_baselines.sweeps.figures import draw_sweep

__all__ = ["draw_sweep", "load_run", "to_tensorboard"]
_MODULES = {
    "draw_sweep": "sweeps.figures",
    "load_run": "loading",
    "to_tensorboard": "report.tensorboard",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that ``rlmg --help`` and `analysis` need no compiler."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
