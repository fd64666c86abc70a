"""Imports point one way, and the model-free commands stay free of torch."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

SHARED = {"errors", "progress", "provenance", "storage", "userfiles", "version"}
MAY_IMPORT = {
    "tasks": SHARED,
    "records": SHARED,
    "oracle": SHARED | {"tasks", "records"},
    "methods": SHARED | {"tasks", "oracle", "records"},
    "compare": {"records"},
}

WITHOUT_A_MODEL = """
import sys
from truepatch.cli import main
sys.addaudithook(lambda event, _: event == "socket.connect" and sys.exit("used the network"))
try:
    main(sys.argv[1:])
finally:
    assert not {"torch", "transformer_lens", "transformers", "huggingface_hub", "scipy"} & sys.modules.keys()
"""


def imported_by(folder):
    for node in (node for path in folder.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_a_package_imports_only_those_below_it(checkout, package):
    ours = {name.split(".")[1] for name in imported_by(checkout / package) if name.startswith("truepatch.")}
    authoring = (
        {"Activations", "Claim", "Skip", "Subject", "method", "run_as_script"}
        if package == "methods"
        else set()
    )
    assert ours <= MAY_IMPORT[package] | authoring | {package}


def test_methods_cannot_reach_stored_oracles_or_scores(checkout):
    forbidden = tuple(f"truepatch.oracle.{module}" for module in ("store", "grading", "scoring", "build"))
    assert not [name for name in imported_by(checkout / "methods") if name.startswith(forbidden)]


def test_no_method_file_shadows_the_standard_library(checkout):
    assert not {path.stem for path in (checkout / "methods").glob("*.py")} & sys.stdlib_module_names


@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "score scores.json --task core",
        "pairs --task ioi",
        "leaderboard --format csv",
        "list tasks",
        "leaderboard --task ioi --out paper",
    ],
)
def test_runs_without_torch_or_the_network(command):
    Path("scores.json").write_text(json.dumps(list(range(156))))
    finished = subprocess.run(
        [sys.executable, "-c", WITHOUT_A_MODEL, *command.split()], capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
