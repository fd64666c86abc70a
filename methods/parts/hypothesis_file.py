"""A causal-scrubbing hypothesis, read from JSON. docs/reference/methods.md gives the format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError, name_some, quote
from truepatch.base.user_files import read_json
from truepatch.oracle.claims.claim import known_names
from truepatch.records.tracks.edges import INPUT
from truepatch.records.tracks.track import Site

IOI = Path(__file__).with_name("ioi_hypothesis.json")
PORTS = ("q", "k", "v", "mlp")
MAX_PATHS = 200
"""Each path from the output to a node costs passes of its own."""


@dataclass(frozen=True)
class Node:
    sites: tuple[Site, ...]
    same: tuple[str, ...]
    """Two prompts are equivalent for this node if these regions hold the same tokens."""
    inputs: Mapping[str, tuple[str, ...]]
    """For each scrubbed port, the nodes that matter to it."""


@dataclass(frozen=True)
class Hypothesis:
    nodes: Mapping[str, Node]
    output: tuple[str, ...]


def ports_of(site: Site) -> tuple[str, ...]:
    return PORTS[3:] if site.head is None else PORTS[:3]


def read_document(path: Path) -> dict[str, Any]:
    document = read_json(path)
    return _fields(document, str(path), ("nodes", "output"), ("model", "description"))


def as_hypothesis(document: Mapping[str, Any], sites: Sequence[Site], path: Path) -> Hypothesis:
    if not isinstance(document["nodes"], dict) or INPUT in document["nodes"]:
        raise TruepatchError(f'{path}: "nodes" must be an object from names, other than "input", to nodes.')
    by_name, known = {site.name: site for site in sites}, [INPUT, *document["nodes"]]
    nodes = {}
    for name, given in document["nodes"].items():
        where = f"{path}, node {quote(name)}"
        entry = _fields(given, where, ("sites", "same"), ("inputs", "description"))
        try:
            members = known_names(_names(entry["sites"], "sites"), list(by_name))
            ports = _fields(entry.get("inputs", {}), "inputs", (), PORTS)
            inputs = {port: _names(parents, port, known) for port, parents in ports.items()}
            nodes[name] = Node(
                tuple(by_name[site] for site in members), _names(entry["same"], "same"), inputs
            )
        except TruepatchError as error:
            raise TruepatchError(f"{where}: {error}") from error
        if idle := sorted(inputs.keys() - {port for site in nodes[name].sites for port in ports_of(site)}):
            raise TruepatchError(
                f"{where}: has no {idle[0]} input. Heads have q, k and v, and MLPs have mlp."
            )
    used = [site.name for node in nodes.values() for site in node.sites]
    if twice := sorted({name for name in used if used.count(name) > 1}):
        raise TruepatchError(f"{path}: {name_some(twice)} is listed twice. Give each site to one node.")
    hypothesis = Hypothesis(nodes, _names(document["output"], f"{path}: output", known))
    _require_tree(hypothesis, path)
    return hypothesis


def _require_tree(hypothesis: Hypothesis, path: Path) -> None:
    parents = {
        name: [p for names in node.inputs.values() for p in names] for name, node in hypothesis.nodes.items()
    }
    try:
        order = list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        raise TruepatchError(f"{path}: {name_some(error.args[1])} form a cycle. Remove an input.") from error
    paths = {name: int(name in hypothesis.output) for name in order}
    for name in reversed(order):
        for parent in parents.get(name, ()):
            paths[parent] += paths[name]
    if idle := [name for name in hypothesis.nodes if not paths[name]]:
        raise TruepatchError(
            f"{path}: nothing leads from {name_some(idle)} to the output. Connect or remove it."
        )
    if sum(paths.values()) > MAX_PATHS:
        raise TruepatchError(f"{path}: has more than {MAX_PATHS} paths to the output. Merge some nodes.")


def _fields(given: Any, where: str, required: Sequence[str], optional: Sequence[str]) -> dict[str, Any]:
    allowed = ", ".join([*required, *optional])
    if not isinstance(given, dict):
        raise TruepatchError(f"{where}: not an object. Give one with the keys {allowed}.")
    fields = {key.strip().lower(): value for key, value in given.items()}
    if len(fields) < len(given):
        raise TruepatchError(f"{where}: a key is given twice, in two spellings. Keep one.")
    if unknown := [key for key in fields if key not in (*required, *optional)]:
        raise TruepatchError(f"{where}: has the unknown key {name_some(unknown)}. Use only {allowed}.")
    if missing := [key for key in required if key not in fields]:
        raise TruepatchError(f"{where}: lacks {name_some(missing)}. Add it.")
    return fields


def _names(given: Any, what: str, known: Sequence[str] | None = None) -> tuple[str, ...]:
    if not isinstance(given, list) or not all(isinstance(name, str) for name in given):
        raise TruepatchError(f'{what} is not a list of names. Write it as ["a", "b"].')
    if known is not None and (unknown := [name for name in given if name not in known]):
        raise TruepatchError(f"{what} names {name_some(unknown)}. Choose from: {name_some(known)}.")
    return tuple(dict.fromkeys(given))
