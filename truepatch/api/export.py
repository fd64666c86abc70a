"""`export`: a record's circuit as another tool's file, or as a figure."""

import json
from typing import Any

import numpy as np

from truepatch.api.arguments import OF_A_RECORD, require_count, verb
from truepatch.api.record_file import RecordOrPath, names_of, open_record, workspace_of
from truepatch.base.errors import TruepatchError, quote
from truepatch.base.storage import write_unless_different
from truepatch.base.user_files import PathOrName, user_path
from truepatch.compare.board import record_title
from truepatch.compare.figures.graphviz import PORT_COLOURS, Circuit, Link, Node, as_dot
from truepatch.oracle.claims.graph_file import graph_document
from truepatch.oracle.claims.recorded import read_recorded, require_claim
from truepatch.oracle.core.sites import INPUT, LOGITS, parse_node
from truepatch.oracle.scoring.site_scores import top_named
from truepatch.records.tracks import TRACKS
from truepatch.records.types import Record

_SUFFIXES = {"mib": ".graph.json", "dot": ".dot", "png": ".png", "pdf": ".pdf"}

_LAST_ROW = 10**6


@verb(OF_A_RECORD)
def export(
    record: RecordOrPath,
    *,
    format: str | None = None,
    output: PathOrName | None = None,
    top: int = 100,
    model: PathOrName | None = None,
    out: PathOrName = "results",
    force: bool = False,
) -> dict[str, Any]:
    """Write a record's circuit for MIB or Graphviz, or draw it.

    Returns {"format", "path"}.

    Args:
        format: mib (graph JSON), dot (Graphviz), png or pdf; by default the output's suffix, or mib.
        output: The file to write; by default one in the folder of results.
        top: The most sites to draw.

    Example:
        truepatch.export(truepatch.run("eap-ig-inputs", "ioi"), output="circuit.pdf", top=50)
    """

    suffix = user_path(output or "").suffix.lower().removeprefix(".")
    chosen = format or {"": "mib", "json": "mib", "gv": "dot"}.get(suffix, suffix)
    chosen = {"json": "mib", "graphviz": "dot"}.get(chosen, chosen)
    if chosen not in _SUFFIXES:
        raise TruepatchError(
            f"Cannot export {quote(chosen)}. Choose a --format from: {', '.join(_SUFFIXES)}."
        )
    require_count(top, "--top")
    opened = open_record(record, out)
    path = (
        user_path(output)
        if output
        else user_path(out) / "exports" / (opened["path"].stem + _SUFFIXES[chosen])
    )
    if path.resolve() == opened["path"].resolve():
        raise TruepatchError(f"{path}: is the record itself. Choose another --output.")
    write_unless_different(path, _content(opened, chosen, top, model), force)
    return {"format": chosen, "path": str(path)}


def _content(record: Record, file_format: str, top: int, model: PathOrName | None) -> bytes:
    """Of the record's first claim."""
    if not TRACKS[record["track"]].has_heads:
        raise TruepatchError(
            f"{record['path']}: the {record['track']} track has no graph. Draw it with `truepatch heatmap`."
        )
    require_claim(record)
    if file_format == "mib":
        return _as_graph(record, model)
    if file_format == "dot":
        return as_dot(_circuit(record, top)).encode()
    from truepatch.compare.figures.circuit import circuit_figure

    return circuit_figure(_circuit(record, top), file_format)


def _as_graph(record: Record, model: PathOrName | None) -> bytes:
    values = read_recorded(record)
    ref = workspace_of(record, model, "").ref
    from truepatch.oracle.engine.loading import load_shape

    shape = load_shape(ref)
    graph, d_model = shape.graph, shape.d_model
    if graph != (values.graph or graph) or (not values.graph and values.sites != list(graph.senders[1:])):
        raise TruepatchError(f"{record['path']}: its sites are not those of {ref.name}. Check --model.")
    about = names_of(record) | {"track": record["track"], "record": record["fingerprint"]}
    document = graph_document(
        graph,
        d_model,
        about,
        values.sites,
        values.claims[0].scores,
        values.named[0],
    )
    return json.dumps(document).encode()


def _circuit(record: Record, top: int) -> Circuit:
    values = read_recorded(record)
    scores, named = values.claims[0].scores, values.named[0]
    shown = np.sort(top_named(named, scores, values.effects, top)).tolist()
    heading = record_title(record)
    caption = f"{named.sum()} {'edges' if values.graph else 'nodes'}"
    caption += f", of which the top {top} are drawn" * (top < int(named.sum()))
    links = []
    if values.graph:
        weights = (
            np.full(len(named), 0.1)
            if scores is None
            else scores / (np.abs(scores[shown]).max(initial=0) or 1)
        )
        edges = {index: values.graph.edges[index] for index in shown}
        links = [
            Link(
                edge.sender,
                edge.node,
                edge.port if edge.port in PORT_COLOURS else "other",
                float(weights[index]),
            )
            for index, edge in edges.items()
        ]
        ends = {name for link in links for name in (link.sender, link.receiver)}
        nodes = [Node(name, _row(name)) for name in (*values.graph.senders, LOGITS) if name in ends]
    else:
        sites = {index: site for index in shown if (site := parse_node(values.sites[index]))}
        nodes = [Node(s.name, _row(s.name), None if scores is None else scores[i]) for i, s in sites.items()]
    return Circuit(f"{record['method']['name']}: {heading}", caption, nodes, links)


def _row(name: str) -> int:
    if site := parse_node(name):
        return 2 * site.layer + (site.head is None)
    return -1 if name == INPUT else _LAST_ROW
