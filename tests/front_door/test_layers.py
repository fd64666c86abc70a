"""Imports point one way, and the model-free commands stay free of torch."""

import ast
import functools
import json
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import truepatch

SCRIPTS = "methods/NAME.py"
# Each layer may import those that it names, and whatever they may. A module is in the longest that fits.
BELOW = {
    "base": [],
    "tasks": ["base"],
    "tasks.readers": ["tasks"],
    "tasks.builtin": ["tasks"],
    "tasks.catalog": ["tasks.builtin", "tasks.readers"],
    "records": ["base"],
    "oracle.core": ["tasks", "records"],
    "oracle.store": ["oracle.core"],
    "oracle.circuit_store": ["oracle.store"],
    "oracle.claims": ["oracle.store"],
    "oracle.scoring": ["oracle.claims", "oracle.circuit_store"],
    "oracle.engine.shared": ["oracle.core"],
    "oracle.engine.fast": ["oracle.engine.shared"],
    "oracle.engine.hooks": ["oracle.engine.shared"],
    "oracle.engine": ["oracle.engine.fast", "oracle.engine.hooks"],
    "oracle.measure": ["oracle.engine", "oracle.scoring"],
    "oracle.planted.key": ["oracle.claims"],
    "oracle.planted": ["oracle.engine", "oracle.planted.key", "tasks.builtin"],
    "methods.harness": ["oracle.measure"],
    "methods.parts": ["methods.harness", "tasks.builtin"],
    "pipeline": ["methods.harness", "oracle.planted", "tasks.catalog"],
    "compare": ["records"],
    "compare.tables": ["compare"],
    "compare.figures": ["compare.tables"],
    "compare.page": ["compare.figures"],
    "compare.paper": ["compare.page"],
    "compare.evaluation": ["compare.figures"],
    "pipeline.submission": ["pipeline", "compare", "tasks.catalog"],
    "api": ["pipeline.submission", "methods.parts", "compare.paper", "compare.evaluation", "tasks.catalog"],
    "repro": ["api"],
    "repro.maintenance": ["repro"],
    "cli": ["repro"],
    "__main__": ["cli"],
    SCRIPTS: ["cli"],
}
ONLY_NAMESPACES = {"", "methods", "oracle"}
WITH_TORCH = (
    "oracle.engine",
    "oracle.measure",
    "oracle.planted",
    "methods",
    "pipeline.planting",
    "repro.benchmarks",
)
FOLDERS = ("truepatch", "tasks", "oracle", "methods", "records", "compare", "repro")

WITHOUT_A_MODEL = """
import sys
from truepatch.cli import main
sys.addaudithook(lambda event, _: event == "socket.connect" and sys.exit("used the network"))
try:
    main(sys.argv[1:])
finally:
    slow = {"torch", "transformer_lens", "transformers", "huggingface_hub", "scipy.stats"}
    assert not slow & sys.modules.keys()
"""


@functools.cache
def modules(checkout):
    """Each one's file, by its name within truepatch."""
    found = {}
    for path in (path for folder in FOLDERS for path in (checkout / folder).rglob("*.py")):
        parts = path.relative_to(checkout).with_suffix("").parts
        if "submissions" not in parts:
            found[".".join(part for part in parts if part not in ("truepatch", "__init__"))] = path
    return found


@functools.cache
def imports_in(text):
    """At any depth: in functions, and under TYPE_CHECKING too."""
    found = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "relative imports hide the layer"
            found += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
    return found


def ours_in(text, known):
    """A public name counts as the module that defines it."""
    for name in imports_in(text):
        package, _, name = name.partition(".")
        if package == "truepatch":
            if name in truepatch.__all__ and name not in known:
                name = getattr(truepatch, name).__module__.removeprefix("truepatch.")
            yield name if name in known else name.rpartition(".")[0]


@pytest.fixture
def graph(checkout):
    known = modules(checkout)
    return {
        name: set(ours_in(path.read_text(), known))
        for name, path in known.items()
        if name not in ONLY_NAMESPACES
    }


def layer_of(module):
    fitting = [layer for layer in BELOW if f"{module}.".startswith(f"{layer}.")]
    return max(fitting, key=len) if fitting else SCRIPTS if module.startswith("methods.") else None


def allowed(layer):
    return {layer, *(lower for named in BELOW[layer] for lower in allowed(named))}


def upward(graph):
    return [
        (module, imported)
        for module, imports in graph.items()
        for imported in imports
        if layer_of(imported) not in allowed(layer_of(module)) - {SCRIPTS}
    ]


def test_every_module_is_in_a_layer_and_imports_only_those_below(graph):
    assert {layer_of(module) for module in graph} == BELOW.keys()
    assert upward(graph) == []


def test_no_modules_form_a_cycle(graph):
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)


@pytest.mark.parametrize(
    "text",
    [
        "def late():\n    from truepatch.api.run import run",
        "if TYPE_CHECKING:\n    import truepatch.oracle.store",
        "from truepatch import Subject",
    ],
)
def test_an_upward_import_is_found_wherever_it_stands(checkout, graph, text):
    graph["records.store"] |= set(ours_in(text, modules(checkout)))
    assert [module for module, _ in upward(graph)] == ["records.store"]


def test_a_cycle_within_a_layer_is_found(graph):
    graph["records.types"].add("records.store")
    with pytest.raises(CycleError):
        TopologicalSorter(graph).prepare()


def test_methods_cannot_reach_stored_oracles_or_scores(graph):
    forbidden = (
        "oracle.store",
        "oracle.scoring",
        "oracle.measure.build",
        "oracle.claims.recorded",
        "records.store",
        "pipeline",
        "api",
        "repro",
        "compare",
    )
    found = {
        (module, name)
        for module in graph
        if module.startswith("methods.")
        for name in graph[module]
        if name.startswith(forbidden)
    }
    # The decorator takes the names of the checks from there.
    assert found == {("methods.harness.definition", "oracle.scoring.agreement")}


def test_only_what_runs_the_model_imports_torch(checkout):
    with_torch = [
        module
        for module, path in modules(checkout).items()
        if any(
            name.partition(".")[0] in ("torch", "transformer_lens") for name in imports_in(path.read_text())
        )
    ]
    assert [module for module in with_torch if not module.startswith(WITH_TORCH)] == []


def test_no_method_file_shadows_the_standard_library(checkout):
    assert not {path.stem for path in (checkout / "methods").glob("*.py")} & sys.stdlib_module_names


@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "score scores.json --task core --no-measure",
        "pairs --task ioi",
        "leaderboard --task ioi --format csv",
        pytest.param("leaderboard --format csv", marks=pytest.mark.slow),
        "list tasks",
        "list methods",
        pytest.param("leaderboard --task ioi --out paper", marks=pytest.mark.slow),
    ],
)
def test_runs_without_torch_or_the_network(command):
    Path("scores.json").write_text(json.dumps(list(range(156))))
    finished = subprocess.run(
        [sys.executable, "-c", WITHOUT_A_MODEL, *command.split()], capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
