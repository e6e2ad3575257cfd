"""A digest follows what code does, and not where or in which process it is defined."""

import functools
import importlib
import json
import os
import subprocess
import sys
import threading

import cloudpickle
import networkx as nx
import numpy as np
import pytest

from rlmg_agents import StorageError, simulate
from rlmg_baselines.sweeps import sweep
from rlmg_envs import MinorityGame
from rlmg_envs.base import libraries
from rlmg_envs.base.code import UnknownCodeError, digest, values_used

RULE = "from rlmg_agents import Rule\nclass f(Rule):\n"
EDITS = {
    "constant": "def f(): return VALUE",
    "constant type": "def f(): return (1, 1.0)[VALUE - 1]",
    "keyword name": "def f(): return dict(keyVALUE=0)",
    "parameter name": "def f(parameterVALUE): pass",
    "global in nested code": "K = VALUE\ndef f(): return [K for _ in range(2)]",
    "keyword default": "def f(*, k=VALUE): return k",
    "container type": "K = (list, tuple)[VALUE - 1]([1])\ndef f(): return K",
    "set element": "K = {'a', 'b', VALUE}\ndef f(): return K",
    "recursive helper": "def g(n): return f(n - 1) + VALUE\ndef f(n): return g(n)",
    "library function": "import math\ng = (math.sin, math.cos)[VALUE - 1]\nf = lambda: g(1)",
    "library submodule": "import numpy as np\nm = (np.fft, np.linalg)[VALUE - 1]\nf = lambda: m",
    "library object": "from scipy.stats import norm, expon\nf = (norm, expon)[VALUE - 1]",
    "library decorator": "import networkx as nx\ng = (nx.path_graph, nx.star_graph)[VALUE - 1]\n"
    "f = lambda: g(3)",
    "cached helper": "import functools\ng = functools.cache(lambda: VALUE)\nf = lambda: g()",
    "Numba helper": "import numba\ng = numba.njit(lambda: VALUE)\nf = lambda: g()",
    "Numba option": "import numba\ng = numba.njit(fastmath=VALUE == 1)(lambda: 1)\nf = lambda: g()",
    "decorator state": "import functools\nclass Scale:\n  def __call__(self): return self.k\n"
    "f = functools.update_wrapper(Scale(), lambda: 1); f.k = VALUE",
    "enum": "import enum\nclass K(enum.Enum):\n  A = VALUE\nf = lambda: K.A.value",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass f:\n  k: int = VALUE",
    "named tuple": "import typing\nclass f(typing.NamedTuple):\n  k: int = VALUE",
    "slots": "class K:\n  __slots__ = ('k',)\nf = K(); f.k = VALUE",
    "class constant": RULE + "  K = VALUE",
    "private attribute": RULE + "  _k = VALUE",
    "option default": RULE + "  k: int = VALUE",
    "property": RULE + "  k = property(lambda self: VALUE)",
    "post-init hook": RULE + "  def model_post_init(self, context): print(VALUE)",
    "super call": RULE + "  def start(self, memory, rng): super().start(memory + VALUE, rng)",
    "class made by type()": "from rlmg_agents import Rule\nf = type('f', (Rule,), {'K': VALUE})",
}


def define(source, filename="<cell>"):
    namespace = {"__name__": "notebook"}
    exec(compile(source, filename, "exec"), namespace)
    return namespace["f"]


@pytest.mark.parametrize("source", EDITS.values(), ids=EDITS)
def test_digest_changes_with_behaviour_and_not_with_position(source):
    original = digest(define(source.replace("VALUE", "1")))
    assert digest(define("\n" * 300 + source.replace("VALUE", "1"), "moved.py")) == original
    assert digest(define(source.replace("VALUE", "2"))) != original


def test_digest_ignores_docstrings_and_globals_that_are_not_loaded():
    source = "random = index = VALUE\ndef f(rng):\n  'VALUE'\n  for index in (0, 1): rng.random()"
    first, second = (define(source.replace("VALUE", value)) for value in "12")
    assert values_used(first) == {}
    assert digest(first) == digest(second)


def test_digest_of_a_nested_class_ignores_line_numbers():
    source = "def f():\n  class Nested: k = 1\n  return Nested"
    assert digest(define(source)) == digest(define("\n" * 300 + source))


def test_digest_is_the_same_in_other_processes(tmp_path):
    sources = [source.replace("VALUE", "1") for source in EDITS.values()]
    sources.append("import networkx, numpy\nG = networkx.path_graph('abc')\nf = lambda: numpy.e, G")
    functions = [define(source) for source in sources]
    rule = define(RULE + "  k: int = 1\n  def choose(self, memory, state, rng): return self.k")
    script = (
        "import json, pickle, sys; from rlmg_envs.base.code import digest\n"
        "sources, rule = pickle.load(sys.stdin.buffer)\n"
        "namespaces = [{'__name__': 'notebook'} for _ in sources]\n"
        "list(map(exec, sources, namespaces))\n"
        "print(json.dumps([digest(item['f']) for item in namespaces] + [digest(rule)]))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script],
        input=cloudpickle.dumps((sources, rule)),
        env=os.environ | {"PYTHONHASHSEED": "12345"},
        cwd=tmp_path,
    )
    assert json.loads(output) == [digest(function) for function in [*functions, rule]]


def test_digest_ignores_lazily_cached_attributes():
    graph = nx.path_graph(3)
    before = digest(graph)
    assert graph.degree[1] == 2
    assert digest(graph) == before != digest(nx.path_graph(4))


def test_digest_of_a_densely_cyclic_structure_terminates():
    def create_nodes(value):
        nodes = [[index] for index in range(30)]
        for node in nodes:
            node.extend(nodes)
        nodes[-1][0] = value
        return nodes

    assert digest(create_nodes(1)) == digest(create_nodes(1)) != digest(create_nodes(2))


def test_value_that_cannot_be_hashed_is_named():
    with pytest.raises(UnknownCodeError, match="lock"):
        digest(functools.partial(np.sum, threading.Lock()))


INSTALLED_RULES = """
import numpy as np
import lab
from rlmg_agents import Rule

class AlwaysZero(Rule):
    def memory(self, n_states, n_actions): return np.zeros(1)
    def choose(self, memory, state, rng): return 0

class AlwaysOne(AlwaysZero):
    def choose(self, memory, state, rng): return 1

def measure_scale(trial, seed): return {"scale": lab.measure()}
"""


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Write the package ``lab`` to a new directory on sys.path, as an installer would."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def clear_caches():
        for name in [name for name in sys.modules if name.partition(".")[0] in ("lab", "colorsys")]:
            del sys.modules[name]
        libraries.get_release.cache_clear()
        libraries._find_locations.cache_clear()

    def install_package(origin, scale, package="lab"):
        site = tmp_path / str(len(list(tmp_path.iterdir()))) / "site-packages"
        (site / package).mkdir(parents=True)
        (site / package / "constants.py").write_text(f"SCALE = {scale}\nUNUSED = 0")
        (site / package / "__init__.py").write_text(
            "from . import constants\n"
            "def measure(): return constants.SCALE\n"
            "def return_zero(): return 0\n"
        )
        (site / package / "rules.py").write_text(INSTALLED_RULES)
        if origin != "path":
            metadata = site / "lab-1.0.dist-info"
            metadata.mkdir()
            (metadata / "METADATA").write_text("Name: lab\nVersion: 1.0\n")
            (metadata / "RECORD").write_text("lab/__init__.py,,\nlab/constants.py,,\n")
            if origin == "source directory":
                (metadata / "direct_url.json").write_text('{"url": "file:///lab", "dir_info": {}}')
        clear_caches()
        monkeypatch.syspath_prepend(site)
        return importlib.import_module(package)

    yield install_package
    clear_caches()


ORIGINS = "path", "source directory", "index"
CALLERS = {
    "direct": "from lab import measure as f",
    "partial": "import functools, lab\nf = functools.partial(lab.measure)",
    "attribute": "import lab\nf = lambda: lab.measure()",
    "module argument": "import lab\nf = lambda: getattr(lab.constants, 'SCA' + 'LE')",
    "local import": "def f():\n  import lab.constants as c\n  return c.SCALE",
    "local from-import": "def f():\n  from lab import return_zero, measure\n  return measure()",
}


@pytest.mark.parametrize("origin", ORIGINS)
@pytest.mark.parametrize("caller", CALLERS.values(), ids=CALLERS)
def test_installed_code_edited_without_a_new_version_changes_the_digest(install, origin, caller):
    digests = []
    for scale in 1, 1, 2:
        install(origin, scale)
        digests.append(digest(define(caller)))
    assert digests[0] == digests[1] != digests[2]


def test_digest_of_a_function_is_independent_of_its_installation(install):
    digests = set()
    for origin in ORIGINS:
        lab = install(origin, 1)
        lab.constants.UNUSED = origin
        digests.add(digest(lab.measure))
        assert digest(lab.return_zero) not in digests
        lab.constants.SCALE = 2
        assert digest(lab.measure) not in digests
    assert len(digests) == 1


@pytest.mark.parametrize("origin", ORIGINS[:2])
def test_global_assigned_at_run_time_changes_the_digest_of_a_caller(install, origin):
    lab = install(origin, 1)
    caller = define(CALLERS["attribute"])
    before = digest(caller)
    lab.constants.SCALE = 2
    assert digest(caller) != before


def test_module_that_shadows_the_standard_library_is_user_code(install):
    first, second = (digest(install("path", scale, "colorsys").measure) for scale in (1, 2))
    assert first != second


def test_rules_of_one_installed_package_run_distinct_code(install):
    install("index", 1)
    rules = importlib.import_module("lab.rules")
    for rule, expected in (rules.AlwaysZero(), [11, 0]), (rules.AlwaysOne(), [0, 11]):
        run = simulate(MinorityGame(n_agents=11), rule, rounds=2, seed=0)
        assert run.attendance[-1].tolist() == expected


def test_sweep_refuses_an_installed_measure_that_was_edited(install, tmp_path):
    def run_sweep(scale):
        install("index", scale)
        measure = importlib.import_module("lab.rules").measure_scale
        return sweep({}, seeds=1, measure=measure, out=tmp_path / "sweep").scale.item()

    assert run_sweep(1) == run_sweep(1) == 1
    with pytest.raises(StorageError, match="measure has changed"):
        run_sweep(2)
