"""A kind of site answers for itself: a new one works everywhere, and nothing else asks which it is."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest
import torch

import truepatch
from truepatch.compare.figures.maps import every_map
from truepatch.compare.index import RecordIndex
from truepatch.compare.studies import Study
from truepatch.oracle.engine.patcher import BatchedPatcher, Patcher, SitePatcher
from truepatch.records.tracks import EDGES, TRACKS, Track, track_naming
from truepatch.records.tracks.edges import Graph
from truepatch.records.tracks.track import Site


@dataclass(frozen=True)
class Block(Site):
    @property
    def name(self):
        return f"b{self.layer}"


class Blocks(Track):
    """A site is all of a layer's heads, with its MLP."""

    name, axes, patcher = "blocks", ("layer", "part"), f"{__name__}:BlockPatcher"

    def spell(self, text):
        found = re.fullmatch(r"b(?:lock)? ?(\d+)", text.lower())
        return found and f"b{found[1]}"

    def cell(self, name):
        return name[1:], "all"


class BlockPatcher(BatchedPatcher):
    @classmethod
    def list_sites(cls, model, explain):
        return tuple(map(Block, range(model.shape.n_layers)))

    def _new_batch(self, pairs):
        nodes = Patcher(self._model, pairs, self._base)._new_batch(pairs)
        in_a_block = self._model.shape.n_heads + 1
        return SimpleNamespace(
            base=nodes.base,
            other=nodes.other,
            run=lambda gates: nodes.run(gates.repeat_interleave(in_a_block, -1)),
        )


def test_a_new_track_needs_two_classes_and_an_entry_in_the_table(study, monkeypatch):
    monkeypatch.setitem(TRACKS, "blocks", Blocks())
    assert truepatch.oracle(**study, track="blocks")["sites"] == ["b0", "b1", "b2"]
    patched = truepatch.patch(**study, track="blocks")
    of_nodes = truepatch.patch(**study, sites=["a1.h0", "a1.h1", "a1.h2", "a1.h3", "m1"])
    assert patched["effects"]["b1"] == pytest.approx(of_nodes["joint"], abs=1e-5)
    assert patched.plot().axes[0].images[0].get_array()[:, 0].tolist() == [*patched["effects"].values()]

    @truepatch.method(family="exact", tracks=("blocks",))
    def exact(subject):
        return truepatch.Claim(subject.effect(torch.eye(3)))

    record = truepatch.run(exact, **study)
    assert record["scores"]["faithfulness"]["value"] == pytest.approx(1, abs=1e-4)
    assert record["scores"]["circuit"]["faithfulness"]
    scored = truepatch.score({"Block 2": 3, "B0": 1, "b1": 2}, **study, name="mine")
    assert (scored["track"], scored["claims"][0]["scores"]) == ("blocks", [1, 2, 3])
    assert truepatch.verify(scored, model="tiny")["record"]["track"] == "blocks"
    assert {row["method"] for row in truepatch.leaderboard(**study, track="blocks")} == {"exact", "mine"}

    entries = RecordIndex([Path("results")]).entries(["pairs"], "tiny")
    figure = every_map(Study(entries, "")).figure
    assert sorted(image.get_array().shape for image in figure.axes[0].images) == [(3, 1)] * 3


@pytest.mark.parametrize("track", TRACKS.values(), ids=TRACKS)
def test_each_track_names_patchers_that_exist(track):
    for name in (track.patcher, track.circuit_patcher or track.patcher):
        assert issubclass(resolve_name(name), SitePatcher)


@pytest.mark.parametrize("graph", [Graph(1, 1, 1, True), Graph(2, 4, 2, False), Graph(11, 3, 3, True)])
def test_a_graph_is_known_from_the_names_of_its_edges(graph):
    names = [edge.name for edge in graph.edges]
    assert Graph.of(names) == graph
    assert [*EDGES.expand(EDGES.summarise(names))] == names


@pytest.mark.parametrize(
    ("names", "track"),
    [([], "nodes"), (["L9H9"], "nodes"), (["m0", "9.9 → 10.7v"], "edges"), (["R4.S2"], "residual")],
)
def test_names_choose_their_track(names, track):
    assert track_naming(names).name == track


MAY_ASK = (
    "records/tracks/",
    "methods/",  # a method lists the tracks that it runs on, and may differ between them
    "repro/",  # the committed results, and their tables, are of particular tracks
    "truepatch/api/selection.py",  # chooses the track that a task's table shows by default
)


def questions_in(text):
    """List the code that tests for one kind of site, or reads the fields that only one kind has."""
    kinds = "|".join(TRACKS)
    classes = {type(track).__name__ for track in TRACKS.values()}
    classes |= {track.patcher.partition(":")[2] for track in TRACKS.values()}
    lines, mention = text.split("\n"), re.compile(f"{kinds}|graph|patcher", re.IGNORECASE)
    for node in ast.walk(ast.parse(text)):
        if not isinstance(node, ast.Compare | ast.Call | ast.Subscript):
            continue
        if not mention.search("".join(lines[node.lineno - 1 : node.end_lineno])):
            continue  # unparsing everything would take seconds
        code = ast.unparse(node)
        if isinstance(node, ast.Compare):
            asks = re.search(rf"\b({kinds.upper()})\b(?!\.(?!name))|track.*'({kinds})'", code)
        elif code.startswith(("isinstance(", "issubclass(")):
            asks = classes & set(re.findall(r"\w+", code))
        else:
            asks = re.search(r"(oracle|manifest)('\])?(\[|\.get\()'(graph|neurons)'[])]$", code)
        if asks:
            yield code


def test_nothing_else_asks_which_kind_a_track_is(checkout):
    paths = [
        path.relative_to(checkout).as_posix()
        for folder in ("truepatch", "tasks", "oracle", "records", "compare")
        for path in (checkout / folder).rglob("*.py")
    ]
    found = [
        (path, question)
        for path in paths
        if not path.startswith(MAY_ASK)
        for question in questions_in((checkout / path).read_text())
    ]
    assert found == []


@pytest.mark.parametrize(
    "text",
    [
        "track is NODES",
        "row['track'] != RESIDUAL.name",
        "record['track'] in ('edges', 'neurons')",
        "isinstance(patcher, FinePatcher | EdgePatcher)",
        "record['oracle']['graph']",
        "oracle.manifest.get('graph')",
    ],
)
def test_such_a_question_is_found(text):
    assert [*questions_in(text)] == [text]
