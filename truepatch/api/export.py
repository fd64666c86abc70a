"""`export`: a circuit as a drawing, or as another tool's file."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np

from truepatch.api.arguments import OF_A_RECORD, require_count, verb
from truepatch.api.display import FileResult
from truepatch.api.named_sites import GROUPS, GivenGroups, NamedSites, find_named_sites, read_groups
from truepatch.api.record_file import RecordOrPath, names_of, open_record, workspace_of
from truepatch.api.request import find_tasks
from truepatch.base.errors import TruepatchError, UnsupportedModelError, name_some, quote
from truepatch.base.storage import sha256, write_unless_different
from truepatch.base.user_files import PathOrName, user_path
from truepatch.compare.figures.circuit import Circuit, as_dot
from truepatch.compare.figures.graphviz import draw_graph
from truepatch.compare.naming import record_title
from truepatch.oracle.claims.claim import known_names
from truepatch.oracle.claims.graph_file import graph_document
from truepatch.oracle.claims.recorded import read_recorded, require_claim
from truepatch.oracle.core.effects import Floats
from truepatch.oracle.core.models import PINNED, PLANTED, ModelOrName, ModelRef
from truepatch.oracle.scoring.site_scores import top_named
from truepatch.pipeline.workspace import Workspace, model_ref
from truepatch.records.tracks import EDGES, NODES, TRACKS, track_naming
from truepatch.records.tracks.edges import LOGITS, Graph, split_edge
from truepatch.records.tracks.nodes import Mixer, parse_node
from truepatch.records.tracks.placed import Groups, split_place
from truepatch.records.types import Record
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.task import Columns, Reading, Task

log = logging.getLogger(__name__)

_SUFFIXES = {"mib": ".graph.json", "dot": ".dot", "svg": ".svg", "png": ".png", "pdf": ".pdf"}
_OTHER_NAMES = {"json": "mib", "gv": "dot", "graphviz": "dot"}
_LINKS_FOR_EACH_NODE = 2


@verb(OF_A_RECORD, {"groups": GROUPS}, shows=FileResult)
def export(
    record: RecordOrPath | Sequence[str],
    *,
    format: str | None = None,
    output: PathOrName | None = None,
    top: int = 100,
    groups: GivenGroups | None = None,
    task: Any = None,
    templates: PathOrName | None = None,
    columns: Columns | None = None,
    answers: PathOrName | None = None,
    verbatim: bool = False,
    no_bos: bool = False,
    model: ModelOrName | None = None,
    out: PathOrName = "results",
    force: bool = False,
) -> dict[str, Any]:
    """Draw a circuit, or write it for Graphviz or MIB.

    Returns {"format", "path"}. Nodes are drawn with the strongest edges between them, for which the model is
    run unless a record's task has an edge oracle.

    Args:
        record: Nodes and edges such as a9.h9@end,m0,8.6->9.9q; or the JSON file of a record, a run with no
            oracle or a verification. In Python, also a list, a dict of groups, or what those verbs returned.
        format: svg, pdf, png, dot (Graphviz) or mib (graph JSON). By default the output's suffix; or mib for
            a record, and otherwise svg.
        output: The file to write; by default one in the folder of results.
        top: The most sites to draw.
        task: For sites: the task on which to measure them and the edges between them.
        model: For sites, any model; by default gpt2. For a record, the model's folder if it was a local one.

    Example:
        truepatch.export(truepatch.run("eap-ig-inputs", "ioi"), output="circuit.pdf", top=50)
    """
    named, suffix = find_named_sites(record), user_path(output or "").suffix.lower().removeprefix(".")
    given = format or suffix or ("svg" if named else "mib")
    if (chosen := _OTHER_NAMES.get(given, given)) not in _SUFFIXES:
        raise TruepatchError(
            f"Cannot export {quote(chosen)}. Choose a --format from: {', '.join(_SUFFIXES)}."
        )
    require_count(top, "--top")
    by_group, reading = read_groups(groups), Reading.checked(columns, answers, verbatim, no_bos)
    if named:
        source = user_path(record) if isinstance(record, str | Path) else None
        known_model = named.source.get("model", "gpt2")
        ref = (
            model_ref(known_model if model is None else model)
            if model is not None or known_model in PINNED | PLANTED
            else None
        )
        if chosen == "mib":
            content = _list_as_graph([*named.scores], ref)
        else:
            its_task = _task_of(named, task, templates, reading)
            content = _draw(_of_sites(named, top, its_task, ref, out), by_group, chosen)
        stem = f"circuit-{sha256(content)[:8]}"
    elif task is not None:
        raise TruepatchError("A record names its own task. Leave out --task, or give sites.")
    else:
        require_claim(opened := open_record(cast(RecordOrPath, record), out))
        source, stem = opened["path"], opened["path"].stem
        content = (
            _as_graph(opened, model)
            if chosen == "mib"
            else _draw(_of_record(opened, top, model, out), by_group, chosen)
        )
    path = user_path(output or user_path(out) / "exports" / (stem + _SUFFIXES[chosen]))
    if source and os.path.isfile(source) and path.resolve() == source.resolve():  # noqa: PTH113
        raise TruepatchError(f"{path}: is the record itself. Choose another --output.")
    write_unless_different(path, content, force)
    return {"format": chosen, "path": str(path)}


def _draw(circuit: Circuit, groups: Groups, file_format: str) -> bytes:
    stems = [split_place(name)[0] for name in circuit.scores]
    if others := [stem for stem in stems if not (NODES.spell(stem) or _is_an_edge(stem))]:
        raise TruepatchError(
            f"{name_some(others)}: only heads, MLPs and edges can be drawn. Check the spelling, or use "
            "`truepatch heatmap` or `truepatch patch --figure`."
        )
    dot = as_dot(replace(circuit, groups={**circuit.groups, **groups}))
    return dot.encode(errors="backslashreplace") if file_format == "dot" else draw_graph(dot, file_format)


def _is_an_edge(name: str) -> bool:
    ends = split_edge(name) if EDGES.spell(name) else None
    return bool(ends and (ends[1] == LOGITS or NODES.spell(ends[1])))


def _task_of(named: NamedSites, task: Any, templates: PathOrName | None, reading: Reading) -> Task | None:
    """Return the task that is given, or else the built-in one that the sites came from."""
    if task is None:
        return Catalog().tasks.get(named.source.get("task", ""))
    if (tasks := find_tasks(task, templates, reading)).is_group:
        raise TruepatchError("A circuit is drawn on one task. Name it with --task.")
    return tasks.members[0]


def _of_sites(
    named: NamedSites, top: int, task: Task | None, ref: ModelRef | None, out: PathOrName
) -> Circuit:
    scores = dict(islice(named.scores.items(), top))
    caption = f"{_count(len(named.scores), 'site', top)}. {named.meaning}".strip()
    circuit = Circuit(named.title, caption, scores, groups=named.groups, places=named.places)
    if not scores or not all(NODES.spell(s) or EDGES.spell(s) for s, _ in map(split_place, scores)):
        return circuit
    if task is None or ref is None:
        log.info("To draw sizes and the edges between nodes, give --task, and any --model.")
        return circuit
    from truepatch.pipeline.named_circuit import estimate_connections

    try:
        shares, connections, places = estimate_connections([*scores], Workspace(ref, None, out), task)
    except UnsupportedModelError as error:
        log.warning("The edges between the nodes are not drawn. %s", error)
        return circuit
    what = "Arrows between nodes" if named.meaning else "Sizes"
    caption = f"{caption} {what} are shares of the logit difference, by integrated gradients."
    title = named.title if named.source else f"{ref.name} / {task.name}"
    return Circuit(title, caption, scores if named.meaning else shares, connections, named.groups, places)


def _count(count: int, unit: str, top: int) -> str:
    return f"{count} {unit}s" + (f", of which the top {top} are drawn" if top < count else "")


def _list_as_graph(names: Sequence[str], ref: ModelRef | None) -> bytes:
    if ref is None or len({track_naming([name]) for name in names}) > 1 or any("@" in name for name in names):
        raise TruepatchError(
            "MIB's graph is of either nodes or edges, with no places, on a known --model. Use --format svg."
        )
    from truepatch.oracle.engine.loading import load_shape

    graph = (shape := load_shape(ref)).graph
    sites = [edge.name for edge in graph.edges] if EDGES.spell(names[0]) else graph.senders[1:]
    members = np.isin(sites, known_names(names, sites))
    return json.dumps(
        graph_document(graph, shape.d_model, {"model": ref.name}, sites, None, members)
    ).encode()


def _as_graph(record: Record, model: ModelOrName | None) -> bytes:
    TRACKS[record["track"]].require("heads")
    values = read_recorded(record)
    if any(isinstance(parse_node(name), Mixer) for name in values.sites):
        raise TruepatchError(
            f"{record['path']}: MIB's graph has no place for a hybrid's mixers. Use --format dot, png or pdf."
        )
    ref = workspace_of(record, model, "").ref
    from truepatch.oracle.engine.loading import load_shape

    shape = load_shape(ref)
    graph = shape.graph
    if Graph.of(values.sites) != graph and values.sites != list(graph.senders[1:]):
        raise TruepatchError(f"{record['path']}: its sites are not those of {ref.name}. Check --model.")
    about = names_of(record) | {
        "revision": record["model"]["revision"],
        "track": record["track"],
        "record": record["fingerprint"],
    }
    scores, named = values.claims[0].scores, values.named[0]
    return json.dumps(graph_document(graph, shape.d_model, about, values.sites, scores, named)).encode()


def _of_record(record: Record, top: int, model: ModelOrName | None, out: PathOrName) -> Circuit:
    """Return the circuit of the record's first claim."""
    values = read_recorded(record)
    scores, named = values.claims[0].scores, values.named[0]
    shown = np.sort(top_named(named, scores, values.effects, top)).tolist()
    title, caption = (
        f"{record['method']['name']}: {record_title(record)}",
        _count(named.sum(), values.track.unit, top),
    )
    drawn = {values.sites[index]: None if scores is None else float(scores[index]) for index in shown}
    places = [*dict.fromkeys(filter(None, (split_place(site)[1] for site in values.sites)))]
    if (
        places
        and (task := Catalog().tasks.get(record["task"]["name"]))
        and task.kind == record["task"]["kind"]
    ):
        source = {"model": record["model"]["name"], "task": task.name}
        sites = NamedSites(drawn, title, "A site's number is the method's score.", source=source)
        return _of_sites(sites, top, task, workspace_of(record, model, out).ref, out)
    connections = {}
    if nodes := [*filter(parse_node, drawn)]:
        try:
            graph, effects = _edge_effects(record, nodes, model, out)
        except TruepatchError as error:
            log.warning("The connections between the nodes are not drawn. %s", error)
        else:
            chosen = graph.strongest_among(nodes, effects, _LINKS_FOR_EACH_NODE)
            connections = {graph.edges[index].name: float(effects[index]) for index in chosen}
            caption += ", and the edges between them that have the largest exact effects"
    return Circuit(title, f"{caption}.", drawn, connections, places=places)


def _edge_effects(
    record: Record, nodes: Sequence[str], model: ModelOrName | None, out: PathOrName
) -> tuple[Graph, Floats]:
    """Return the edges' effects, from the task's edge oracle if there is one, or else from the model."""
    workspace = workspace_of(record, model, out)
    oracle = workspace.oracle_by_hash(record["oracle"]["sha256"], NODES)
    if (stored := workspace.find_edge_oracle(oracle)) and (graph := Graph.of(stored.sites)):
        return graph, stored.explain.effects()
    from truepatch.oracle.measure.edges import measure_connections

    loaded = workspace.model_of(oracle)
    return loaded.graph, measure_connections(loaded, oracle.splits.explain, nodes)
