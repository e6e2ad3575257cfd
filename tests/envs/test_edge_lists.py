"""Graphs from edge-list files, their options, and their frames."""

import pickle
from pathlib import Path

import networkx
import numpy as np
import pytest

from rlmg_baselines.cli import main
from rlmg_envs import ConfigError, MinorityGame
from rlmg_envs.rendering.frames import draw_frame
from rlmg_envs.rendering.palette import CATEGORY_COLOURS, VALUE_COLOURS

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
NUMBERED = {(1, 2): 1, (2, 10): 1}
WEIGHTED = {(1, 2): 0.5, (2, 10): 2}
NAMED = {("Ann Lee", "José"): 1, ("José", "东京"): 1}


def list_edges(game):
    graph = game.graph()
    labels = graph.labels or range(graph.node_count)
    triples = zip(graph.sources, graph.targets, graph.weights, strict=True)
    return {(labels[source], labels[target]): weight for source, target, weight in triples}


def read_game(text, encoding="utf-8", **options):
    Path("edges.txt").write_bytes(text.encode(encoding))
    return MinorityGame(network="edges.txt", **options)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 2\n2   10\n2 1\n10 10", NUMBERED),
        ("# SNAP\n# FromNodeId\tToNodeId\n1\t2\r\n\r\n2\t10 # a remark\r\n", NUMBERED),
        ("1.0e+00 2.0e+00\n2.0e+00 1.0e+01\n", NUMBERED),
        ("u|v\n1|2\n2|10\n", NUMBERED),
        (",source,target,year\n0,1,2,1999\n1,2,10,2004\n", NUMBERED),
        ("1 2 {}\n2 10 {}\n", NUMBERED),
        ("1 2 {'weight': 0.5}\n2 10 {'colour': 'red', 'weight': 2}\n", WEIGHTED),
        ("Friends;;\nvon;nach;Gewicht\n1;2;0,5\n2;10;2\n;;\n", WEIGHTED),
        ("1 2 0,5\n2 10 2,0\n", WEIGHTED),
        ("Weight,Target,Source,Type\n0.5,2,1,Undirected\n2,10,2,Undirected\n", WEIGHTED),
        ("\ufeffAnn Lee, José\nJose\u0301 ,东京\nJosé,Ann Lee\n", NAMED),
        ('from to\n"Ann Lee" José\nJosé 东京\n', NAMED),
        ('source,target\n"Lee, Ann",NA\n', {("Lee, Ann", "NA"): 1}),
        ("007,7\n7,8\n", {("007", "7"): 1, ("7", "8"): 1}),
    ],
)
def test_edge_list_is_read(text, expected):
    reverse = {(target, source): weight for (source, target), weight in expected.items()}
    assert list_edges(read_game(text)) == expected | reverse


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_spreadsheet_encodings_are_read(encoding):
    assert read_game("from\tto\nZoë\tJosé\n", encoding).agent_labels == ("Zoë", "José")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Ann,Bob\nCy,Di\nDi,Ed\n", "line 1.*header or an edge"),
        ("0 1 1 0\n1 0 0 1\n1 0 0 1\n", "4 columns"),
        ("1,2\n\n2\n3,4\n", "line 3 has no target"),
        ("1;2;1,500\n2;3;2\n", "line 1.*decimals or thousands"),
        ("1,2,3\n2,3,n/a\n", "line 2 has the weight 'n/a'"),
        ("1,2,3\n2,1,4\n", "lines 1 and 2.*directed=True"),
        ("source,target\na,#b\n#b,c\n", "'#b' is a node"),
        ("# nothing\n", "no edges"),
    ],
)
def test_ambiguous_edge_list_is_refused(text, message):
    with pytest.raises(ConfigError, match=f"edges.txt.*{message}"):
        read_game(text)


def test_directed_edge_list_keeps_both_weights():
    assert list_edges(read_game("1,2,3\n2,1,4\n", directed=True)) == {(1, 2): 3, (2, 1): 4}


def test_missing_file_and_misspelt_family_are_refused():
    for network, message in ("latice", "did you mean 'lattice'"), ("no.csv", "No such file"):
        with pytest.raises(ConfigError, match=message):
            MinorityGame(network=network)


def test_file_gives_the_networkx_graph_and_survives_pickling():
    networkx.write_edgelist(club := networkx.karate_club_graph(), "club.txt")
    game = MinorityGame(network="club.txt")
    Path("club.txt").unlink()
    assert list_edges(pickle.loads(pickle.dumps(game))) == list_edges(MinorityGame(network=club))
    assert game.replace(network=networkx.path_graph(3)).n_agents == 3


def test_command_line_and_toml_take_a_file():
    read_game("a,b\nb,c\nc,a\n")
    Path("run.toml").write_text('network = "edges.txt"\nrounds = 5\n')
    assert main(["simulate", "--config", "run.toml", "--out", "first"]) == 0
    assert main(["simulate", "--network", "edges.txt", "--rounds", "5", "--out", "second"]) == 0
    assert main(["simulate", "--resume", "second"]) == 0
    first, second = (Path(name, "attendance.csv").read_text() for name in ("first", "second"))
    assert first == second
    assert np.loadtxt(first.splitlines()[1:], delimiter=",")[:, 1:3].sum(axis=1).tolist() == [3] * 5


def test_random_placement_keeps_the_graph_and_its_image():
    ordered = MinorityGame(network="lattice", n_agents=25)
    shuffled = ordered.replace(placement="random", graph_seed=1)
    assert list_edges(shuffled) == list_edges(ordered)
    assert shuffled.agent_labels != tuple(range(25))
    colours = np.random.default_rng(0).integers(256, size=(25, 3), dtype=np.uint8)
    image = ordered.draw_nodes(colours)
    np.testing.assert_array_equal(image[50::100, 50::100].reshape(25, 3), colours)
    np.testing.assert_array_equal(shuffled.draw_nodes(colours[[*shuffled.agent_labels]]), image)


@pytest.mark.parametrize(
    ("frame", "options", "expected"),
    [
        ([[1, 0]], {}, CATEGORY_COLOURS[[1, 0]]),
        ([[1, 0]], {"categories": {"soil": "black", "grass": "lime"}}, [(0, 255, 0), (0, 0, 0)]),
        ([[0.0, 1.0]], {}, VALUE_COLOURS[[0, -1]]),
        ([[9, 2]], {"value_range": (2, 5)}, VALUE_COLOURS[[-1, 0]]),
        ([[[1.0, 0, 0], [0, 0, 1]]], {}, [(255, 0, 0), (0, 0, 255)]),
    ],
)
def test_frame_is_coloured_and_scaled(frame, options, expected):
    np.testing.assert_array_equal(draw_frame(frame, "", "", **options)[150, [100, 400]], expected)
