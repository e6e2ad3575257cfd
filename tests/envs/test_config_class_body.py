"""Array options, constants and refused members in the body of a user's config class."""

import json
import pickle
from typing import Literal

import numpy as np
import pytest
from numpy.typing import NDArray
from pydantic import Field

from rlmg_agents.runs.settings import (
    format_settings,
    from_json,
    list_differences,
    to_json,
    to_minimal_json,
)
from rlmg_envs import ConfigError, PlainGame
from rlmg_envs.base.config import Config


class Tables(Config):
    SCALE = 2
    PAYOFFS = [[3, 0], [5, 1]]

    table: np.ndarray = np.zeros(2)
    counts: NDArray[np.int8] = (1, 2)
    optional: np.ndarray | None = None
    layers: tuple[np.ndarray, ...] = ()


def test_array_option_is_an_immutable_copy():
    source = np.ones(2, np.float32)
    config = Tables(table=source)
    source[0] = 5
    assert config.table.tolist() == [1, 1]
    assert config.table.dtype == np.float32
    for array in config.table, config.counts, Tables().table:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


def test_array_options_are_compared_and_hashed_by_value():
    configs = [
        Tables(),
        Tables(table=np.ones(2)),
        Tables(table=np.ones((1, 2))),
        Tables(table=np.ones(2, int)),
        Tables(optional=[1.0, 1.0]),
        Tables(layers=[[1], [2, 3]]),
    ]
    copies = pickle.loads(pickle.dumps(configs))
    assert copies == configs
    assert len({*configs, *copies}) == len(configs)
    assert Tables(table=[0.0, 0.0], counts=np.array([1.0, 2.0])) == Tables()


def test_array_options_round_trip_through_json():
    config = Tables(table=np.float32([[0.1], [0.2]]), optional=np.empty((0, 3)), layers=[[True]])
    data = json.loads(json.dumps(to_json(config)))
    assert from_json(data) == config
    assert not list_differences(data, to_json(config))
    assert list_differences(data, to_json(config.replace(table=np.float32([[0.1], [0.3]]))))
    assert to_minimal_json(Tables()) == {"kind": "Tables"}
    assert format_settings(Tables(table=np.ones(2))) == "Tables(table=[1.0, 1.0])"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"table": [[1], [2, 3]]}, "table=.*rectangular"),
        ({"table": [np.nan]}, "table=.*finite"),
        ({"table": "ones"}, "table=.*real numbers"),
        ({"table": None}, "table=.*real numbers"),
        ({"counts": [1.5]}, "counts=.*int8"),
        ({"counts": [300]}, "counts=.*int8"),
        ({"SCALE": 3}, "SCALE is a constant"),
    ],
)
def test_invalid_option_is_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        Tables(**options)


def test_unannotated_attribute_is_a_constant():
    class Larger(Tables):
        SCALE = 3

    assert (Tables().SCALE, Larger().SCALE, Larger().PAYOFFS[1]) == (2, 3, [5, 1])
    assert list(Larger.model_fields) == ["table", "counts", "optional", "layers"]


class Initializer:
    def __init__(self):
        self.size = 1


@pytest.mark.parametrize(
    ("bases", "members", "message"),
    [
        ((), {"__init__": lambda self: None}, "Example defines __init__"),
        ((Initializer,), {}, "Example defines __init__"),
        ((), {"max_cycles": 100}, "Example.max_cycles is an option"),
        ((), {"size": Field(1)}, "Example.size is an option"),
    ],
)
def test_unsupported_class_body_is_refused(bases, members, message):
    with pytest.raises(ConfigError, match=message):
        type("Example", (*bases, PlainGame), members)


def test_string_annotation_resolves_a_local_name():
    Mode = Literal["fast", "slow"]

    class Example(Config):
        mode: "Mode" = "fast"

    assert Example(mode="SLOW").mode == "slow"
