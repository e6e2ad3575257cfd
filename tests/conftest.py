import os
import signal

import pytest
from hypothesis import settings

from rlmg_envs.compiled import program

# A shell starts a background job with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["SDL_VIDEODRIVER"] = "dummy"
settings.register_profile("seeded", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("seeded")
# Most tests are too short to repay a second compilation. test_combinations.py checks that it agrees.
program.SPECIALIZATION_MICROSECONDS = 2_000_000


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
