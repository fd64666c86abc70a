"""A circuit's drawing, read back from Graphviz's own coordinates."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

import truepatch
from truepatch.compare.figures.circuit import Box, Circuit, Link, as_dot
from truepatch.compare.figures.graphviz import draw_graph

PLACES = ["first", "second", "end"]


def random_circuit(seed):
    rng = random.Random(seed)
    nodes = [
        (rng.randrange(8), rng.choice([0, 1, 2, 3, None]), rng.randrange(3)) for _ in range(10 + 4 * seed)
    ]

    def name(layer, head, _):
        return f"m{layer}" if head is None else f"a{layer}.h{head}"

    def at(node):
        return f"@{PLACES[node[2]]}" if seed % 3 else ""

    connections = {f"{name(*node)}->logits{at(node)}": rng.gauss() for node in nodes if node[2] == 2}
    for one, other in ((one, other) for one in nodes for other in nodes if one[0] < other[0]):
        port = "" if other[1] is None else "<q>" if one[2] == other[2] else "<v>"
        if one[2] == other[2] or (port and one[2] < other[2]):
            connections[f"{name(*one)}->{name(*other)}{port}{at(one)}"] = rng.gauss()
    groups = {"some": [name(*node) for node in nodes[:4]]} if seed % 2 else {}
    return Circuit("t", "c", {name(*n) + at(n): rng.gauss() for n in nodes}, connections, groups, PLACES)


def points_of(edge):
    """Points along an edge's Bézier curves, and whether it has an arrowhead."""
    parts = edge["pos"].split()
    controls = np.array([[*map(float, part.split(","))] for part in parts if part[0] != "e"])
    t = np.linspace(0, 1, 20)[:, None]
    weights = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    return np.vstack([weights @ controls[i : i + 4] for i in range(0, len(controls) - 1, 3)]), parts[0][
        0
    ] == "e"


@pytest.mark.parametrize("seed", range(6))
def test_layers_go_up_and_places_across_and_no_arrow_crosses_a_box(seed):
    circuit = random_circuit(seed)
    layout = json.loads(draw_graph(as_dot(circuit), "json"))
    boxes = {one["_gvid"]: one for one in layout["objects"] if one.get("shape") == "box"}
    centres = {one["name"]: np.array([*map(float, one["pos"].split(","))]) for one in boxes.values()}
    layers = {name: int(found[1]) for name in centres if (found := re.match(r"[am](\d)", name))}
    assert all(centres[a][1] < centres[b][1] for a in layers for b in layers if layers[a] < layers[b])
    places = {name: PLACES.index(name.partition("@")[2]) for name in centres if "@" in name}
    assert all(centres[a][0] < centres[b][0] for a in places for b in places if places[a] < places[b])
    arrows = [edge for edge in layout["edges"] if {edge["tail"], edge["head"]} <= boxes.keys()]
    assert len(arrows) == len(circuit.links) > 5
    for edge in arrows:
        points, has_head = points_of(edge)
        assert has_head
        for box in (box for key, box in boxes.items() if key not in (edge["tail"], edge["head"])):
            reach = 36 * np.array([float(box["width"]), float(box["height"])]) - 2.5  # its corners are round
            assert not (np.abs(points - centres[box["name"]]) < reach).all(1).any()


def test_a_group_adds_up_its_members_and_their_edges_and_a_value_reaches_the_heads_own_place():
    circuit = Circuit(
        "t",
        "c",
        {"a0.h0@S2": 0.25, "a0.h1@S2": 0.5, "a1.h0@end": -1.0},
        {"a0.h0->a1.h0<v>@S2": 1.0, "a0.h1->a1.h0<v>@S2": -3.0},
        {"early": ["a0.h0", "a0.h1"]},
    )
    group = Box("early", "S2", is_group=True)
    assert (circuit.score_of(group), circuit.links) == (0.75, {Link(group, Box("a1.h0", "end"), "v"): -2})
    assert "style=dashed" in as_dot(circuit)


@pytest.mark.parametrize(("suffix", "start"), [("svg", b"<?xml"), ("pdf", b"%PDF"), ("dot", b"digraph")])
def test_a_list_is_drawn_with_no_model_the_same_each_time_and_with_names_as_text(cli, suffix, start):
    arguments = (
        "export",
        "9.9 @ end, m0@S2, 8.6->9.9q@end",
        "--group",
        '<b>"&\\N é=9.9',
        f"--output=c.{suffix}",
    )
    assert [cli(*arguments).code, cli(*arguments).code] == [0, 0]
    content = Path(f"c.{suffix}").read_bytes()
    assert content.startswith(start)
    if suffix == "svg":
        assert "&lt;b&gt;&quot;&amp;\\N é" in content.decode()
        assert "image/svg+xml" in truepatch.export(["m0", "a1.h1"])._repr_html_()


def test_a_verification_and_a_run_with_no_oracle_are_drawn_with_the_planted_chain():
    where = {"task": "planted", "model": "planted-1"}
    chain = json.loads((Path(truepatch.oracle.__path__[0]) / "data/planted-1/key.json").read_text())["sites"][
        "chain"
    ]
    verification = truepatch.verify(chain, **where, controls=0, searches=1)
    Path("v.json").write_text(json.dumps(verification))
    run = truepatch.run("exact-noising", **where, no_oracle=True)
    for given in (verification, "v.json", run, run["path"]):
        dot = Path(truepatch.export(given, format="dot")["path"]).read_text()
        assert f'"{chain[1]}" -> "{chain[2]}"' in dot
        assert f'"{chain[2]}" -> "logits"' in dot


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m0,nonsense", "only heads, MLPs and edges"),
        ("m0->nowhere", "only heads, MLPs and edges"),
        ("m0@", "no place after its @"),
        ("m0@end --format mib", "with no places"),
        ("m0,a7.h0 --task planted --model planted-1", "not among"),
        ("m0 --group x", "as key=value"),
    ],
)
def test_what_cannot_be_drawn_is_refused(cli, arguments, message):
    finished = cli("export", *arguments.split())
    assert (finished.code, message in finished.err) == (1, True)
