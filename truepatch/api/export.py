"""`export`: a record's circuit as another tool's file, or as a figure."""

import json
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from truepatch.api.arguments import OF_A_RECORD, require_count, verb
from truepatch.api.display import FileResult
from truepatch.api.record_file import RecordOrPath, names_of, open_record, workspace_of
from truepatch.base.errors import TruepatchError, quote
from truepatch.base.storage import write_unless_different
from truepatch.base.user_files import PathOrName, user_path
from truepatch.compare.figures.circuit import Circuit, as_dot, circuit_figure
from truepatch.compare.naming import record_title
from truepatch.oracle.claims.graph_file import graph_document
from truepatch.oracle.claims.recorded import read_recorded, require_claim
from truepatch.oracle.core.effects import Floats
from truepatch.oracle.core.models import ModelOrName
from truepatch.oracle.scoring.site_scores import top_named
from truepatch.records.tracks import NODES, TRACKS
from truepatch.records.tracks.edges import Graph
from truepatch.records.tracks.nodes import Mixer, parse_node
from truepatch.records.types import Record

log = logging.getLogger(__name__)

_SUFFIXES = {"mib": ".graph.json", "dot": ".dot", "png": ".png", "pdf": ".pdf"}
_OTHER_NAMES = {"": "mib", "json": "mib", "gv": "dot", "graphviz": "dot"}
_LINKS_FOR_EACH_NODE = 2


@verb(OF_A_RECORD, shows=FileResult)
def export(
    record: RecordOrPath,
    *,
    format: str | None = None,
    output: PathOrName | None = None,
    top: int = 100,
    model: ModelOrName | None = None,
    out: PathOrName = "results",
    force: bool = False,
) -> dict[str, Any]:
    """Write a record's circuit for MIB or Graphviz, or draw it.

    Returns {"format", "path"}. Nodes are drawn with the edges between them, for which the model is run unless
    the task has an edge oracle.

    Args:
        format: mib (graph JSON), dot (Graphviz), png or pdf; by default the output's suffix, or mib.
        output: The file to write; by default one in the folder of results.
        top: The most sites to draw.

    Example:
        truepatch.export(truepatch.run("eap-ig-inputs", "ioi"), output="circuit.pdf", top=50)
    """
    suffix = user_path(output or "").suffix.lower().removeprefix(".")
    chosen = _OTHER_NAMES.get(format or suffix, format or suffix)
    if chosen not in _SUFFIXES:
        raise TruepatchError(
            f"Cannot export {quote(chosen)}. Choose a --format from: {', '.join(_SUFFIXES)}."
        )
    require_count(top, "--top")
    opened = open_record(record, out)
    path = user_path(output or user_path(out) / "exports" / (opened["path"].stem + _SUFFIXES[chosen]))
    if path.resolve() == opened["path"].resolve():
        raise TruepatchError(f"{path}: is the record itself. Choose another --output.")
    write_unless_different(path, _content(opened, chosen, top, model, out), force)
    return {"format": chosen, "path": str(path)}


def _content(record: Record, file_format: str, top: int, model: ModelOrName | None, out: PathOrName) -> bytes:
    """Return the file of the record's first claim."""
    TRACKS[record["track"]].require("heads")
    require_claim(record)
    if file_format == "mib":
        return _as_graph(record, model)
    if file_format == "dot":
        return as_dot(_circuit(record, top, model, out)).encode()
    return circuit_figure(_circuit(record, top, model, out), file_format)


def _as_graph(record: Record, model: ModelOrName | None) -> bytes:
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


def _circuit(record: Record, top: int, model: ModelOrName | None, out: PathOrName) -> Circuit:
    values = read_recorded(record)
    scores, named = values.claims[0].scores, values.named[0]
    shown = np.sort(top_named(named, scores, values.effects, top)).tolist()
    title = f"{record['method']['name']}: {record_title(record)}"
    caption = f"{named.sum()} {values.track.unit}s"
    if top < named.sum():
        caption += f", of which the top {top} are drawn"
    drawn = {values.sites[index]: None if scores is None else scores[index] for index in shown}
    if nodes := [*filter(parse_node, drawn)]:
        try:
            graph, effects = _edge_effects(record, nodes, model, out)
        except TruepatchError as error:
            log.warning("The connections between the nodes are not drawn. %s", error)
        else:
            chosen = graph.strongest_among(nodes, effects, _LINKS_FOR_EACH_NODE)
            drawn |= {graph.edges[index].name: effects[index] for index in chosen if effects[index]}
            caption += ", and the edges between them that have the largest exact effects"
    return Circuit(title, caption, drawn)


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
