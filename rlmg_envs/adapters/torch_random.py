"""Seeded use of torch's global generator, for code that cannot be given one. Needs rlmg[train]."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rlmg_envs.base.extras import needs

with needs("train"):
    import torch

_LOCK = threading.RLock()


@contextmanager
def seed_torch(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators of the CPU and ``device``, and restore them on exit.

    The context holds a process-wide lock, so that other threads cannot draw from this seed.
    """
    devices = [] if device.type == "cpu" else [device]
    with _LOCK, torch.random.fork_rng(devices, device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if devices:
            torch.get_device_module(device).manual_seed(seed)
        yield
