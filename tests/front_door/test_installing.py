"""What pyproject.toml allows works: every import is declared, on any system, at its lowest version."""

import ast
import os
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from distributed import Client
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from truepatch.repro.suites.local_cluster import start_local_cluster

FOLDERS = ("truepatch", "tasks", "oracle", "methods", "records", "compare", "repro")
NEEDED_ELSEWHERE = {"cryptography", "pygraphviz"}
"""By Dask, and by the process that draws a circuit."""
"""For its temporary keys, though it does not declare it."""
UNIX_ONLY = {
    *("crypt", "curses", "fcntl", "grp", "posix", "pty", "pwd", "readline", "resource", "syslog", "termios"),
    *("tty", "socket.AF_UNIX", "time.clock_gettime", "time.tzset"),
    *(f"os.{name}" for name in ("chown", "fork", "getegid", "geteuid", "getgid", "getloadavg", "getuid")),
    *(f"os.{name}" for name in ("killpg", "lockf", "mkfifo", "nice", "pread", "pwrite", "setsid", "statvfs")),
    *(f"os.{name}" for name in ("sched_getaffinity", "sched_setaffinity", "sync", "sysconf", "uname")),
    *(f"os.{name}" for name in ("O_CLOEXEC", "O_DIRECTORY", "O_NOFOLLOW", "O_NONBLOCK", "wait", "wait4")),
    *(f"signal.{name}" for name in ("SIGALRM", "SIGHUP", "SIGKILL", "SIGPIPE", "alarm", "setitimer")),
}
AT_THE_LOWEST = (
    "methods/test_contract.py::test_makes_the_claim_of_its_version",
    "front_door/test_commands.py::test_a_method_run_elsewhere_scores_as_it_does_in_the_harness",
    "front_door/test_commands.py::test_bad_input_gets_one_line",
    "front_door/test_installing.py::test_a_tour_of_the_libraries",
    "base/test_user_files.py",
)


@pytest.fixture(scope="module")
def sources(checkout):
    paths = (path for folder in FOLDERS for path in (checkout / folder).rglob("*.py"))
    return {path: ast.parse(path.read_bytes()) for path in paths if "submissions" not in path.parts}


@pytest.fixture(scope="module")
def floors(checkout):
    """The lowest version allowed of each dependency."""
    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["dask"]
    return {
        canonicalize_name(own.name): Version(next(s.version for s in own.specifier if s.operator == ">="))
        for own in map(Requirement, declared)
    }


def names_used_by(node):
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return [ast.unparse(node)] if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) else []


def unguarded_unix_names(node):
    """Those that are not under a test of the platform, or of whether the name exists."""
    if isinstance(node, ast.If | ast.IfExp) and any(
        guard in ast.unparse(node.test) for guard in ("sys.platform", "hasattr(os,")
    ):
        return []
    below = (name for child in ast.iter_child_nodes(node) for name in unguarded_unix_names(child))
    return [*UNIX_ONLY.intersection(names_used_by(node)), *below]


def test_the_source_imports_exactly_what_is_declared(sources, floors):
    imports = (
        n for tree in sources.values() for n in ast.walk(tree) if isinstance(n, ast.Import | ast.ImportFrom)
    )
    packages = {name.partition(".")[0] for node in imports for name in names_used_by(node)}
    homes = metadata.packages_distributions()
    needed = {
        canonicalize_name(homes[name][0]) for name in packages - sys.stdlib_module_names - {"truepatch"}
    }
    assert needed | NEEDED_ELSEWHERE == floors.keys()


def test_nothing_that_windows_lacks_is_used_there(sources):
    assert {path: found for path, tree in sources.items() if (found := unguarded_unix_names(tree))} == {}


@pytest.mark.parametrize("text", ["import resource", "from os import fork", "def f():\n    os.getuid()"])
def test_a_unix_name_is_found_wherever_it_stands(text):
    assert unguarded_unix_names(ast.parse(text))


def test_without_dask_a_suite_runs_here_and_workers_name_the_extra(study, cli, monkeypatch):
    for name in [*sys.modules]:
        if name.partition(".")[0] in ("dask", "distributed"):
            monkeypatch.setitem(sys.modules, name, None)
    Path("suite.toml").write_text('models = "tiny"\ntasks = "pairs.jsonl"\nmethods = "layer-prior"')
    assert cli("repro", "suite", "suite.toml").code == 0
    assert "pip install '.[dask]'" in cli("repro", "suite", "suite.toml", workers=2).err


def test_a_tour_of_the_libraries(study, cli):
    """Each reader and writer that rests on a library, one after another."""
    assert "--format" in cli("leaderboard", "--help").out
    effects = cli("patch", "--json", csv="effects.csv", figure="effects.png", **study).json["effects"]
    exact = cli("run", "activation-patching", "--json", **study).json
    assert exact["scores"]["faithfulness"]["value"] == pytest.approx(1)
    assert len(Path("effects.csv").read_text().splitlines()) == len(effects) + 1
    assert Path("effects.png").read_bytes().startswith(b"\x89PNG")
    assert cli("leaderboard", "results/records", task="pairs.jsonl", out="paper").code == 0
    assert {path.suffix for path in Path("paper").rglob("*")} >= {".bib", ".csv", ".html", ".pdf", ".tex"}
    Path("suite.toml").write_text('tasks = "ioi"\nseed = 1')
    assert "no key 'seed'" in cli("repro", "suite", "suite.toml").err
    with start_local_cluster(1) as cluster, Client(cluster, set_as_default=False) as client:
        assert client.submit(pow, 2, 5).result() == 32


@pytest.mark.slow
def test_the_product_works_at_the_lowest_versions_allowed(checkout, floors):
    """All but torch, whose other versions take gigabytes: the installed one is used.

    What the dependencies need stays at its pinned version where it can. Only what differs from the installed
    packages is downloaded, into a folder that comes first on the path.
    """

    def uv(*arguments):
        subprocess.run(
            [sys.executable, "-m", "uv", "pip", *arguments, "-q", "--python", sys.executable], check=True
        )

    def read_pins(path):
        lines = (line.partition("==") for line in path.read_text().splitlines() if "==" in line)
        return {canonicalize_name(name): Version(version) for name, _, version in lines}

    def write_pins(path, pins):
        path.write_text("".join(f"{name}=={version}\n" for name, version in pins.items()))

    pins, wanted = Path("pins.txt"), {name: floor for name, floor in floors.items() if name != "torch"}
    write_pins(
        pins, {n: v for n, v in read_pins(checkout / "repro/constraints.txt").items() if n not in floors}
    )
    write_pins(Path("floors.txt"), wanted)
    Path("excluded.txt").write_text("torch")
    uv("compile", "floors.txt", "--excludes=excluded.txt", "--no-header", "--no-annotate", "-o", pins)
    installed = {canonicalize_name(own.name): Version(own.version) for own in metadata.distributions()}
    write_pins(
        pins, {name: version for name, version in read_pins(pins).items() if installed.get(name) != version}
    )
    uv("install", "--no-deps", "--target=lowest", "-r", pins)

    lowest = {
        "env": os.environ | {"PYTHONPATH": os.pathsep.join([str(Path("lowest").resolve()), str(checkout)])}
    }
    script = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    found = subprocess.check_output([sys.executable, "-c", script, *wanted], text=True, **lowest)
    assert dict(zip(wanted, map(Version, found.split()), strict=True)) == wanted
    tests = [f"{checkout}/tests/{name}" for name in AT_THE_LOWEST]
    options = [
        "-q",
        "-mnot slow",
        "-knot edges and not neurons",  # those tracks add time, and no library
        "-Wignore",
        "-pno:cacheprovider",
        "--disable-plugin-autoload",
        "--basetemp=runs",
        "--tb=short",
    ]
    subprocess.run([sys.executable, "-m", "pytest", *options, *tests], check=True, **lowest)
