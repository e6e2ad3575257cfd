"""Networks on a CUDA device, where there is one."""

import numpy as np
import pytest
import torch

from rlmg_agents import DQN, PPO, Training, evaluate, load, train
from rlmg_envs import Forage

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
LEARNERS = pytest.mark.parametrize("learner", [DQN.tuned(), PPO(rollout=8)], ids=["DQN", "PPO"])


def start_training(learner, device):
    return Training(Forage(), learner.replace(device=device), seed=0, n_worlds=32)


@LEARNERS
def test_the_first_updates_match_the_compiled_ones(learner):
    ours, theirs = (
        start_training(learner, device).run(9).population().weights() for device in ("cpu", "cuda")
    )
    first = start_training(learner, "cpu").population().weights()
    assert max(np.abs(ours[name] - first[name]).max() for name in ours) > 1e-3
    for name in ours:
        np.testing.assert_allclose(theirs[name], ours[name], atol=1e-4)


@LEARNERS
def test_a_checkpoint_resumes_exactly(learner):
    whole, resumed = start_training(learner, "cuda").run(12), start_training(learner, "cuda")
    resumed.restore(whole.checkpoint())
    np.testing.assert_equal(*(device.run(12).population().weights() for device in (resumed, whole)))


def test_policy_trained_on_gpu_runs_on_cpu(tmp_path, monkeypatch):
    train(Forage(), PPO(device="cuda"), 1000, seed=0, n_worlds=128).trained().save(tmp_path / "a")
    monkeypatch.setattr(torch, "empty", None)  # Any module would need it.
    assert evaluate(Forage(), load(tmp_path / "a"), 1000, seed=1, n_worlds=16).totals().mean() > 30
