"""A circuit as Graphviz text: layers go up from the input to the logits, and places from left to right."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from truepatch.base.errors import printable
from truepatch.compare.rows import grouped
from truepatch.records.tracks.edges import INPUT, LOGITS, split_edge
from truepatch.records.tracks.nodes import parse_node
from truepatch.records.tracks.placed import Groups, join_place, split_place

_FONT = 'fontname="DejaVu Sans", fontsize=10'
# Okabe and Ito's colours, which colour-blind readers can tell apart. An MLP and the logits have no port.
_PORT_COLOURS = {"q": "#0072B2", "k": "#E69F00", "v": "#009E73", "": "#555555"}
_POSITIVE, _NEGATIVE = "#56B4E9", "#D55E00"
_LINKS_FOR_EACH_BOX = 1.5
_LEGEND = (
    "Arrows enter a query (blue), a key (orange), a value (green), or an MLP or the logits (grey). Width and "
    "shade show size. A dashed arrow or a red box is negative."
)

Scores = Mapping[str, float | None]


class Box(NamedTuple):
    """A node or a group of them, at one place."""

    name: str
    place: str | None
    is_group: bool = False

    @property
    def key(self) -> str:
        return join_place(f"group {self.name}" if self.is_group else self.name, self.place)


class Link(NamedTuple):
    sender: Box
    receiver: Box
    port: str


@dataclass(frozen=True)
class Circuit:
    title: str
    caption: str
    scores: Scores
    """By the names of its nodes and its edges, in any mix, and each with or without a place."""
    connections: Scores = field(default_factory=dict)
    """Other edges between its nodes, of which the strongest are drawn."""
    groups: Groups = field(default_factory=dict)
    """A group's nodes at one place share a box. A node that is named with no place is in it at any."""
    places: Sequence[str] = ()
    """From left to right. Others follow in the order in which they are named."""

    @cached_property
    def boxes(self) -> dict[Box, list[str]]:
        """The nodes in each, in the order of computation."""
        nodes = [(node, place) for node, places in self._places.items() for place in places]
        by_box = grouped(sorted(nodes, key=lambda node: _depth(node[0])), lambda node: self._box(*node))
        return {box: [node for node, _ in its] for box, its in by_box.items()}

    @cached_property
    def links(self) -> dict[Link, float | None]:
        """Each one's score, which between groups is a sum."""
        others = {link: score or 0 for link, score in self._join(self.connections).items() if score}
        by_size = sorted(others, key=lambda link: -abs(others[link]))
        # Each box's strongest way in and way out are added, so that none is left loose.
        ways = [{link[end]: link for link in reversed(by_size)} for end in (0, 1)]
        ways[0] = {box: link for box, link in ways[0].items() if box != Box(INPUT, link.sender.place)}
        chosen = {
            *by_size[: round(_LINKS_FOR_EACH_BOX * len(self.boxes))],
            *ways[0].values(),
            *ways[1].values(),
        }
        return {link: others[link] for link in by_size if link in chosen} | self._join(self.scores)

    def score_of(self, box: Box) -> float | None:
        scores = [self.scores.get(join_place(node, box.place)) for node in self.boxes[box]]
        return None if None in scores else sum(score or 0 for score in scores)

    @cached_property
    def _places(self) -> dict[str, list[str | None]]:
        """Where each node is. A head that is known only by a key or a value is put where it reads that."""
        found = defaultdict[str, list[str | None]](list)
        named = [(split_edge(stem) or stem, place) for stem, place in map(split_place, self.scores)]
        for node, place in (one for one in named if isinstance(one[0], str)):
            found[str(node)].append(place)
        edges = [(ends, place) for ends, place in named if not isinstance(ends, str)]
        edges += [
            (ends, place) for stem, place in map(split_place, self.connections) if (ends := split_edge(stem))
        ]
        there = [(sender, place) for (sender, _, _), place in edges]
        there += [
            (node, None if node == LOGITS else place)
            for (_, node, port), place in edges
            if port not in ("k", "v")
        ]
        for node, place in sorted(there, key=lambda one: one[1] is None):
            if not ({place, None} & {*found[node]} or (place is None and found[node])):
                found[node].append(place)
        for (_, node, _), place in edges:
            found[node] = found[node] or [place]
        return dict(found)

    def _box(self, node: str, place: str | None) -> Box:
        names = {node, join_place(node, place)}
        group = next((group for group, members in self.groups.items() if names & {*members}), None)
        return Box(node, place) if group is None else Box(group, place, is_group=True)

    def _join(self, scores: Scores) -> dict[Link, float | None]:
        def boxes(node: str, place: str | None, is_anywhere: bool) -> list[Box]:
            places = self._places[node]
            return [
                self._box(node, at) for at in ([place] if place in places and not is_anywhere else places)
            ]

        links: dict[Link, float | None] = {}
        for name, score in scores.items():
            stem, place = split_place(name)
            if ends := split_edge(stem):
                for sender in boxes(ends[0], place, False):
                    # A key or a value is read by the head at its last place.
                    receivers = boxes(ends[1], place, ends[2] in ("k", "v"))
                    link = Link(sender, max(receivers, key=self.column_of), ends[2])
                    if link.sender != link.receiver:
                        links[link] = None if score is None else score + (links.get(link) or 0)
        return links

    def column_of(self, box: Box) -> int:
        """Return 0 for what is everywhere."""
        return [*dict.fromkeys([None, *self.places, *(split_place(n)[1] for n in self.scores)])].index(
            box.place
        )


def _depth(name: str) -> tuple[float, int]:
    if (node := parse_node(name)) is None:
        return -1 if name == INPUT else math.inf, 0
    return node.layer + (name == f"m{node.layer}") / 2, node.head or 0


def as_dot(circuit: Circuit) -> str:
    linked = {box for link in circuit.links for box in link[:2]}
    boxes = [box for box in circuit.boxes if box in linked or box.name != INPUT or box.is_group]
    depths = {box: fmean(_depth(node)[0] for node in circuit.boxes[box]) for box in boxes}
    rows = [its for _, its in sorted(grouped(boxes, depths.__getitem__).items())]
    paragraphs = [circuit.title, circuit.caption, *([_LEGEND] if circuit.links else [])]
    heading = "\n".join(line for text in paragraphs for line in textwrap.wrap(printable(text), 80))
    lines = [
        f"graph [rankdir=BT, ranksep=0.3, nodesep=0.2, pad=0.1, labelloc=t, {_FONT}, "
        f"label={_quote(heading)}];",
        f'node [shape=box, style="rounded,filled", height=0.3, width=0.5, margin="0.12,0.05", {_FONT}];',
        "edge [arrowsize=0.6];",
        *_boxes(circuit, boxes),
        *_links(circuit),
        *_frame(circuit, rows),
    ]
    return "digraph circuit {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _boxes(circuit: Circuit, boxes: Sequence[Box]) -> Iterator[str]:
    largest = max((abs(circuit.score_of(box) or 0) for box in boxes), default=0) or 1
    for box in boxes:
        score, members = circuit.score_of(box), "  ".join(circuit.boxes[box])
        lines = [
            *textwrap.wrap(printable(box.name), 24),
            *(textwrap.wrap(members, 24) if box.is_group else ()),
        ]
        if score is not None:
            lines.append(f"{score:+z.2f}" if 0.1 <= largest < 100 else f"{score:+z.2g}")
        opacity = round(20 + 170 * math.sqrt(abs(score or 0) / largest))
        fill = "#f0f0f0" if score is None else f"{_NEGATIVE if score < 0 else _POSITIVE}{opacity:02x}"
        yield f'{_quote(box.key)} [label={_quote(chr(10).join(lines))}, fillcolor="{fill}"];'


def _links(circuit: Circuit) -> Iterator[str]:
    largest = max((abs(score or 0) for score in circuit.links.values()), default=0) or 1
    for (sender, receiver, port), score in circuit.links.items():
        width = 1.2 if score is None else 0.5 + 3 * math.sqrt(abs(score) / largest)
        style = f'color="{_PORT_COLOURS[port]}", penwidth={width:.2f}'
        style += ", style=dashed" if score and score < 0 else ""
        ends = [fmean(_depth(node)[0] for node in circuit.boxes[box]) for box in (sender, receiver)]
        style += "" if ends[0] < ends[1] else ", constraint=false"  # a group spans layers
        yield f"{_quote(sender.key)} -> {_quote(receiver.key)} [{style}];"


def _frame(circuit: Circuit, rows: Sequence[Sequence[Box]]) -> Iterator[str]:
    """Yield what holds the rows in order, and each place's boxes between two walls, above its name.

    Graphviz's clusters would do that too, but they change places and let edges cross boxes.
    """
    columns = sorted(
        {circuit.column_of(box): box.place for row in rows for box in row if box.name != LOGITS}.items()
    )
    walls = range(len(columns) + 1 if any(place for _, place in columns) else 1)
    names = [f"place{number}" for number in walls[:-1]]
    for name, (_, place) in zip(names, columns, strict=False):
        label = _quote(printable(place or "all positions"))
        yield f'{name} [shape=plain, style="", fontsize=12, label={label}];'
    yield 'node [shape=point, style=invis, width=0, height=0, label=""];'
    yield "edge [style=invis];"
    index = {column: number for number, (column, _) in enumerate(columns)}
    keys = [
        [
            (_quote(box.key), index[circuit.column_of(box)] if box.name != LOGITS else len(columns) - 1)
            for box in row
        ]
        for row in rows
    ]
    for level, row in enumerate([[*zip(names, walls, strict=False)], *keys]):
        posts = [f"wall{number}_{level}" for number in walls]
        order = [f"{posts[number]} -> {key} -> {posts[number + 1]};" for key, number in row if names]
        yield f"{{rank=same; {' -> '.join(posts)}; {' '.join([*(key for key, _ in row), *order])}}}"
    style = "style=dotted, color=gray60, arrowhead=none, weight=1000" if names else ""
    for number in walls:
        yield f"{' -> '.join(f'wall{number}_{level}' for level in range(len(rows) + 1))} [{style}];"


def _quote(text: str) -> str:
    for plain, escaped in (("\\", "\\\\"), ('"', '\\"'), ("&", "&amp;"), ("\n", "\\n")):
        text = text.replace(plain, escaped)
    return f'"{text}"'
