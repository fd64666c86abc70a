"""The generated parts of the manual: its tables of committed results, and the reference of the public API.

Run as a module, by `make manual`, it rewrites them in a checkout. To add a table, mark a function that gives
its rows with `@table`, and type its header in a page, under the line `<!-- table: function_name -->`.
"""

import importlib
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from truepatch.api.arguments import documented_arguments
from truepatch.api.circuits import align, overlap
from truepatch.api.leaderboard import gradient_checks
from truepatch.api.patch import oracle
from truepatch.base.errors import TruepatchError
from truepatch.base.storage import Json, write_atomically
from truepatch.compare.audit.gradients import ESTIMATORS
from truepatch.compare.audit.validity import PAIRS, correlations
from truepatch.compare.board import Row, TaskEntry, value_of
from truepatch.compare.index import RecordIndex
from truepatch.oracle import store as oracle_store
from truepatch.oracle.scoring.site_scores import faithfulness
from truepatch.records.scores import (
    ACCURACY,
    FAITHFULNESS,
    LOG_ODDS,
    MINIMALITY,
    SELECTIVITY,
    SUFFICIENCY,
    Score,
)
from truepatch.records.types import Estimate, Rate
from truepatch.repro.committed.regeneration import SUITES

Cells = Sequence[str]
Generator = Callable[[], Iterable[Cells]]

TABLES: dict[str, Generator] = {}
REFERENCE = "docs/api.md"

_MARKED = re.compile(r"^<!-- table: (\S+) -->\n((?:\|.*\n){2})?(?:\|.*(?:\n|\Z))*", re.MULTILINE)
"""A marker, the two lines of its table's header, and the rows."""

_FSM = (FAITHFULNESS, SUFFICIENCY, MINIMALITY)
_CORE = ("ioi", "ioi-abc", "capital")
_BUDGETS = (0.05, 0.1, 0.2, 0.4)
_DEFAULT_BUDGET = 0.2

# The methods that the shorter tables show.
_IN_BOTH = (
    "activation-patching",
    "budgeted-patching",
    "relevance-patching",
    "integrated-gradients",
    "acdc",
    "attribution-patching",
    "direct-logit-attribution",
    "layer-prior",
    "random",
    "whole-state",
)
_HEADLINE = (*_IN_BOTH, "deeplift", "node-probe", "connectomics", "vanilla-gradient")
_CIRCUITS = (*_IN_BOTH, "minimum-faithful-circuit", "learned-mask", "activation-magnitude")
_CAUSALGYM = (
    "das",
    "linear-probe",
    "difference-in-means",
    "pca",
    "k-means",
    "lda",
    "random-direction",
    "full-swap",
)
"""In the paper's order."""


def update(checkout: Path) -> list[Path]:
    """Returns the pages that it changed."""
    pages = outdated_pages(checkout)
    for path, text in pages.items():
        write_atomically(path, text.encode())
    return list(pages)


def outdated_pages(checkout: Path) -> dict[Path, str]:
    """The new text of each page that would change."""
    paths = [checkout / "README.md", *sorted(checkout.glob("docs/**/*.md"))]
    present = {path: path.read_text(encoding="utf-8") for path in paths}
    wanted = with_tables(present, TABLES) | {checkout / REFERENCE: reference()}
    return {path: text for path, text in wanted.items() if text != present.get(path)}


def with_tables(pages: Mapping[Path, str], tables: Mapping[str, Generator]) -> dict[Path, str]:
    """`pages`, with fresh rows below each marker's header."""
    marked = {found[1]: path for path, text in pages.items() for found in _MARKED.finditer(text)}
    for name, path in marked.items():
        if name not in tables:
            raise TruepatchError(f"{path}: no function gives the table {name}. Mark one with @table.")
    for name in tables:
        if name not in marked:
            raise TruepatchError(f"No page has the table {name}. Add <!-- table: {name} --> to one.")

    def filled(found: re.Match[str]) -> str:
        name, header = found[1], found[2] or ""
        rows, columns = list(tables[name]()), header.count("-|") + header.count(":|")
        if {len(cells) for cells in rows} != {columns}:
            raise TruepatchError(
                f"{marked[name]}: the table {name} has no rows, or they do not fit the {columns} columns of "
                "the header below its marker."
            )
        return f"<!-- table: {name} -->\n{header}" + "".join(f"| {' | '.join(cells)} |\n" for cells in rows)

    return {path: _MARKED.sub(filled, text) for path, text in pages.items()}


def table(generator: Generator) -> Generator:
    TABLES[generator.__name__] = generator
    return generator


@cache
def _entries() -> list[TaskEntry]:
    """Not from `leaderboard`, which would add whatever is in ./results."""
    return RecordIndex().entries()


def _rows(model: str, track: str, tasks: Sequence[str] | None = None) -> list[Row]:
    """Those with a result, best first on each task."""
    rows = [
        row
        for row in (entry.row for entry in _entries())
        if (row["model"], row["track"], row["status"]) == (model, track, "ok")
    ]
    return rows if tasks is None else [row for task in tasks for row in rows if row["task"] == task]


def _grouped(rows: Iterable[Row], key: Callable[[Row], str]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def _by_method(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """Budgets other than the default have a table to themselves. A lesion's ablations are two methods."""
    return _grouped(
        (row for row in rows if row["parameters"].get("budget", _DEFAULT_BUDGET) == _DEFAULT_BUDGET),
        lambda row: row["label"] if row["method"] == "lesion" else row["method"],
    )


def _mean(score: Score, rows: Sequence[Row]) -> float | None:
    """None if any row lacks the score."""
    return fmean(value_of(score, row) for row in rows) if all(map(score.of, rows)) else None


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:z.2f}"


def _scores(rows: Sequence[Row], scores: Sequence[Score] = _FSM) -> str:
    return " / ".join(_number(_mean(score, rows)) for score in scores)


def _value(estimate: Estimate | None) -> str:
    return _number(estimate["value"] if estimate else None)


def _verified(row: Row) -> list[str]:
    """Sufficiency alone, CPR and CMD."""
    verified = row["verified"]
    assert verified is not None
    return [_value(verified["sufficiency"]), _value(verified["cpr"]), _value(verified["cmd"])]


def _named(rows: Sequence[Row]) -> str:
    return f"{fmean(row['named'] or 0 for row in rows):,.0f}"


def _flops(row: Row) -> float:
    assert row["cost"] is not None
    return row["cost"]["flops_per_pair"]


@table
def headline() -> Iterator[Cells]:
    for name, rows in _by_method(_rows("gpt2", "nodes", _CORE)).items():
        if name in _HEADLINE:
            yield f"`{name}`", *(_scores([row]) for row in rows)


@table
def every_method() -> Iterator[Cells]:
    on_pythia = _by_method(_rows("pythia-70m", "nodes", SUITES["nodes"].tasks["pythia-70m"]))
    ranked = [row for row in _rows("gpt2", "nodes", ("ioi", "capital")) if row["faithfulness"]]
    for name, rows in _by_method(ranked).items():
        if len(rows) == 2:
            yield (
                f"`{name}`",
                rows[0]["family"],
                *(_scores([row]) for row in rows),
                _scores(on_pythia[name], [FAITHFULNESS]),
                f"{_flops(rows[0]) / 1e9:.0f}",
            )


@table
def budgets() -> Iterator[Cells]:
    """F, and the share of exact patching's FLOPs."""
    rows = [*_rows("gpt2", "nodes"), *_rows("pythia-70m", "nodes")]
    exact = {
        (row["model"], row["task"]): _flops(row) for row in rows if row["method"] == "activation-patching"
    }
    found = defaultdict[str, dict[float, tuple[float, float]]](dict)
    models = {}
    for row in (row for row in rows if row["method"] == "budgeted-patching"):
        share = _flops(row) / exact[row["model"], row["task"]]
        found[row["task"]][float(row["parameters"]["budget"])] = value_of(FAITHFULNESS, row), share
        if row["parameters"]["budget"] != _DEFAULT_BUDGET:
            models[row["task"]] = row["model"]
    others = [task for task in found if task in models and task != "ioi"]

    def cells(result: Callable[[str, float], tuple[float, float]], tasks: Sequence[str]) -> Iterator[str]:
        for budget in _BUDGETS:
            yield "{:.3f} at {:.1%}".format(*np.mean([result(task, budget) for task in tasks], axis=0))

    def budgeted(task: str, budget: float) -> tuple[float, float]:
        return found[task][budget]

    def on_fewer_pairs(task: str, budget: float) -> tuple[float, float]:
        return _exact_on_fewer_pairs(models[task], task, share=found[task][budget][1])

    for task in ("ioi", *others):
        yield task, *cells(budgeted, [task])
    yield "mean without ioi", *cells(budgeted, others)
    yield "exact, on fewer pairs", *cells(on_fewer_pairs, others)


def _exact_on_fewer_pairs(model: str, task: str, share: float) -> tuple[float, float]:
    """The mean F of the exact effects on random subsets of about that share of the pairs, and their share."""
    explain = oracle_store.load_oracle(oracle_store.COMMITTED / model / task / "nodes").explain
    exact, n_pairs, rng = explain.effects(), len(explain.clean), np.random.RandomState(0)
    size = round(share * n_pairs)
    subsets = np.array([rng.permutation(n_pairs) < size for _ in range(200)], dtype=float)
    return fmean(float(faithfulness(effects, exact)) for effects in explain.effects(subsets)), size / n_pairs


@table
def gradients() -> Iterator[Cells]:
    """GPT-2's oracles one by one, and the other models' by track."""
    groups = defaultdict(list)
    for check in gradient_checks(_entries())[0]:
        task = check["task"] if check["model"] == "gpt2" else ""
        groups[check["model"], task, check["track"]].append(check)

    def cells(summaries: Sequence[Json]) -> Cells:
        off = [site for summary in summaries for site in summary["disagreements"]]
        worst = max(off, key=lambda site: abs(site["exact"] - site["estimate"]), default=None)
        return (
            f"{fmean(summary['error'] for summary in summaries):.2f}",
            f"{len(off) / len(summaries):.0f}",
            "`{site}` {exact:z.2f} → {estimate:z.2f}".format(**worst) if worst else "",
        )

    for (model, _, track), checks in groups.items():
        tasks = checks[0]["task"] if len(checks) == 1 else f"({len(checks)} tasks)"
        columns = (cell for key in ESTIMATORS for cell in cells([check[key] for check in checks]))
        yield f"{model} {tasks}", track, *columns


@table
def gpt2_edges() -> Iterator[Cells]:
    for row in _rows("gpt2", "edges"):
        seconds = f"{row['cost']['seconds']:.0f}" if row["cost"] else "n/a"
        yield f"`{row['label']}`", _scores([row]), _named([row]), *_verified(row), seconds


def _means_over_tasks(rows: Iterable[Row]) -> Iterator[Cells]:
    groups = _grouped(rows, lambda row: row["label"])
    for label in sorted(groups, key=lambda label: -(_mean(FAITHFULNESS, groups[label]) or -1)):
        yield f"`{label}`", _scores(groups[label]), _named(groups[label])


@table
def pythia_edges() -> Iterator[Cells]:
    return _means_over_tasks(_rows("pythia-70m", "edges"))


@table
def pythia_searches() -> Iterator[Cells]:
    return _means_over_tasks(row for row in _rows("pythia-70m", "nodes") if row["family"] == "search")


@table
def verified_nodes() -> Iterator[Cells]:
    for name, rows in _by_method(_rows("gpt2", "nodes", _CORE)).items():
        if name in _CIRCUITS:
            yield f"`{name}`", *(" / ".join(_verified(row)) for row in rows)


@table
def published_circuit() -> Iterator[Cells]:
    rows = [row for row in _rows("gpt2", "nodes", _CORE) if row["method"] == "published-ioi-circuit"]
    for label, mlps in (("the 26 heads", False), ("with every MLP, as the paper runs them", True)):
        ioi, abc = (row for row in rows if row["parameters"]["mlps"] == mlps)
        yield label, _scores([ioi], (SUFFICIENCY, MINIMALITY)), _verified(ioi)[0], _verified(abc)[0]


@cache
def _overlaps() -> dict[str, list[Json]]:
    with TemporaryDirectory() as empty:
        return {result["track"]: result["methods"] for result in overlap(out=empty)}


def _overlap_cells(methods: Iterable[Json]) -> Iterator[Cells]:
    """Without the published circuit itself, and the control that names everything."""
    for found in methods:
        if found["roc_auc"] < 1 and found["method"] != "whole-state":
            measures = (f"{found[key]:.2f}" for key in ("precision", "recall", "roc_auc"))
            yield f"`{found['method']}`", f"{found['heads']:.0f}", *measures


@table
def overlap_nodes() -> Iterator[Cells]:
    default = f" (budget={_DEFAULT_BUDGET})"
    return _overlap_cells(
        found for found in _overlaps()["nodes"] if found["method"].removesuffix(default) in _CIRCUITS
    )


@table
def overlap_edges() -> Iterator[Cells]:
    return _overlap_cells(_overlaps()["edges"])


@table
def alignment() -> Iterator[Cells]:
    wanted = ("agr_sv_num_pp", "nodes", "attribution-patching")
    paths = {
        entry.row["model"]: entry.records[0]["path"]
        for entry in _entries()
        if (entry.row["task"], entry.row["track"], entry.row["method"]) == wanted
    }
    for model in ("distilgpt2", "pythia-160m"):
        found = align(paths["gpt2"], paths[model])
        yield (
            f"`{model}`",
            str(found["size"]),
            f"{found['alignment']:.2f}",
            "{mean:.2f} ({standard_deviation:.2f})".format(**found["random"]),
            f"{found['p_value']:.2f}",
        )


def _on_causalgym() -> Iterator[tuple[str, list[Row]]]:
    groups = _by_method(_rows("pythia-70m", "residual"))
    return ((f"`{name}`", groups[name]) for name in _CAUSALGYM)


@table
def causalgym_log_odds() -> Iterator[Cells]:
    families = ("agreement", "licensing", "garden-path", "gross-syntactic-state", "long-distance")
    for name, rows in _on_causalgym():
        by_family = _grouped(rows, lambda row: row["task_family"] or "")
        yield name, *(_scores(group, [LOG_ODDS]) for group in (rows, *(by_family[key] for key in families)))


@table
def causalgym_scores() -> Iterator[Cells]:
    for name, rows in _on_causalgym():
        flagged = sum(len(row["beyond_full_swap"]) for row in rows)
        yield name, *(_scores(rows, [score]) for score in (SELECTIVITY, ACCURACY, *_FSM)), str(flagged)


@table
def gpt2_residual() -> Iterator[Cells]:
    def cell(row: Row) -> str:
        return _scores([row]) + (f"; {_value(row['log_odds'])}" if row["log_odds"] else "")

    tasks = ("ioi", "capital", "agr_sv_num_pp")
    for name, rows in _by_method(_rows("gpt2", "residual", tasks)).items():
        cells = {row["task"]: cell(row) for row in rows}
        yield f"`{name}`", *(cells.get(task, "n/a") for task in tasks)


@table
def coordinate_swaps() -> Iterator[Cells]:
    def cells(rate: Rate | None) -> Cells:
        assert rate is not None
        intervals = (
            "{:.1%} to {:.1%}".format(*ends) for ends in (rate["bootstrap"], rate["clopper_pearson"])
        )
        return f"{rate['successes']} ({rate['value']:.1%})", *intervals, f"{rate['median_rank']:.0f}"

    (overall,) = (
        rates for trials in RecordIndex().trials for rates in trials["rates"] if rates["layer"] is None
    )
    yield "real", *cells(overall["real"])
    yield "control", *cells(overall["control"])
    yield "full swap", *cells(overall["full"])


@table
def ceilings() -> Iterator[Cells]:
    by_track = defaultdict[str, dict[str, float]](dict)
    for row in (entry.row for entry in _entries()):
        if row["noise_ceiling"]:
            by_track[row["track"]][row["oracle"]] = row["noise_ceiling"]["value"]
    for track, by_oracle in sorted(by_track.items()):
        values = by_oracle.values()
        yield track, str(len(values)), f"{min(values):.3f}", f"{median(values):.3f}"


@table
def validity() -> Iterator[Cells]:
    def cells(found: Json) -> Cells:
        return str(found["circuits"]), *(
            "n/a" if found[key] is None else f"{found[key]:+.2f}" for key in PAIRS
        )

    for result in correlations([entry.row for entry in _entries()]):
        name = f"{result['task']}, {result['track']}" if result["oracle"] else "**all**"
        # At equal size, nothing correlates with size.
        yield name, *cells(result["every_size"]), *cells(result["equal_size"])[:-1]


_INTRODUCTION = """\
# The Python API

<!-- `make manual` writes this page from the docstrings. Edit those. -->

Each command is a function that returns what it prints with `--json`, and bad input raises `TruepatchError`.
The names here, and `truepatch.__version__`, are the public API; every other module is internal.

```python
import truepatch

record = truepatch.run("attribution-patching", task="ioi")
print(record["scores"]["faithfulness"]["value"])
```

[Formats](records.md) has a record's keys, and the [glossary](glossary.md) the terms.
"""
_FOR_METHODS = ("method", "run_as_script")


def public_api() -> dict[str, Any]:
    """Every public function, class and member of `Subject`, by its name within `truepatch`."""
    # Looked up by name, since the package's exports come from every layer, those above this one too.
    package = importlib.import_module("truepatch")
    names = sorted({*package.__all__, "list"} - {"__version__", "repro"})
    return (
        {name: oracle if name == "oracle" else getattr(package, name) for name in names}
        | {f"repro.{name}": getattr(package.repro, name) for name in package.repro.__all__}
        | {f"Subject.{name}": found for name, found in vars(package.Subject).items() if name[0] != "_"}
    )


def parameters_of(name: str, public: Any) -> list[inspect.Parameter] | None:
    """None for what users do not call: a property, or `Subject`, which the harness makes."""
    if name == "Subject" or isinstance(public, property | cached_property):
        return None
    if inspect.isclass(public) and issubclass(public, Exception):
        return None  # it takes a message, like any other
    return [parameter for key, parameter in inspect.signature(public).parameters.items() if key != "self"]


def example_of(public: Any) -> str:
    return textwrap.dedent((inspect.getdoc(public) or "").partition("\n\nExample:\n")[2])


def reference() -> str:
    def section_of(name: str, public: Any) -> str:
        if name.startswith("Subject"):
            return "What a method is given"
        if name.startswith("repro."):
            return "Reproducing"
        if name == "TruepatchError":
            return "Errors"
        return "Writing a method" if name in _FOR_METHODS or inspect.isclass(public) else "Verbs"

    titles = ("Verbs", "Reproducing", "Writing a method", "What a method is given", "Errors")
    sections: dict[str, dict[str, Any]] = {title: {} for title in titles}
    for name, public in public_api().items():
        sections[section_of(name, public)][name] = public
    blocks = [_INTRODUCTION.rstrip()]
    for title, members in sections.items():
        links = ", ".join(f"[`{name}`](#{name.replace('.', '').lower()})" for name in members)
        blocks += [f"## {title}", links] if len(members) > 1 else [f"## {title}"]
        blocks += (block for name, public in members.items() for block in _described(name, public))
    return "\n\n".join(blocks) + "\n"


def _described(name: str, public: Any) -> Iterator[str]:
    """The Markdown blocks of one entry."""
    yield f"### `{name}`"
    if (parameters := parameters_of(name, public)) is not None:
        yield textwrap.indent(_signature(name, parameters), "    ")
    docstring = inspect.getdoc(public) or ""
    yield _escaped(re.split(r"\n\n(?:Args|Attributes|Example):\n", docstring)[0])
    attributes = re.findall(r"^ {4}(\w+): (.*(?:\n {8}.*)*)", docstring.partition("\nAttributes:\n")[2], re.M)
    for heading, texts in (("argument", documented_arguments(public)), ("attribute", dict(attributes))):
        if texts:
            cells = {key: _escaped(" ".join(text.split())).replace("|", r"\|") for key, text in texts.items()}
            rows = "".join(f"\n| `{key}` | {cell} |" for key, cell in cells.items())
            yield f"| {heading} | meaning |\n|---|---|{rows}"
    if example := example_of(public):
        yield f"```python\n{example}\n```"


def _signature(name: str, parameters: Sequence[inspect.Parameter]) -> str:
    """Names and defaults. The annotations would name internal types."""
    plain = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    called = name.replace("Subject.", "subject.") if name.startswith("Subject.") else f"truepatch.{name}"
    # A dataclass shows a default that it makes afresh as <factory>; ours are all empty dicts.
    text = f"{called}{plain}".replace("<factory>", "{}").replace("'", '"')
    return textwrap.fill(text, 100, subsequent_indent="    ", break_on_hyphens=False)


def _escaped(text: str) -> str:
    """Outside code spans, Markdown would take the <q> of an edge's name for a tag."""
    return re.sub(r"(`[^`]*`)|<", lambda found: found[1] or r"\<", text)


if __name__ == "__main__":
    for page in update(Path(__file__).resolve().parents[2]):
        print(f"Wrote {page}")
