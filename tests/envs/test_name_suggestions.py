"""An unknown name gets a suggestion only if a known name has nearly the same spelling."""

import pytest

from rlmg_envs import ConfigError, MinorityGame, PredatorPrey


@pytest.mark.parametrize("name", ["n_worlds", "reward_fn"])
def test_name_that_only_shares_a_word_lists_the_options(name):
    with pytest.raises(ConfigError, match=f"option '{name}'; choose from .*world_size"):
        PredatorPrey(**{name: 2})


@pytest.mark.parametrize("name", ["n_agnets", "n_agent", "num_agents", "N_AGENTS", "agents"])
def test_near_spelling_is_suggested(name):
    with pytest.raises(ConfigError, match="did you mean 'n_agents'"):
        MinorityGame(**{name: 3})
