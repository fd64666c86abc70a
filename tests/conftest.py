import gc
import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import tiny
from hypothesis import settings

import truepatch
from truepatch.cli import main
from truepatch.oracle.core.models import PINNED
from truepatch.oracle.engine.loading import forget_model
from truepatch.oracle.store import COMMITTED, load_oracle
from truepatch.pipeline.cell import Cell
from truepatch.records.tracks import EDGES, NODES

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
# With torch and all committed records in memory, each full collection is slow.
gc.set_threshold(20_000)


def pytest_collection_modifyitems(items):
    """The longest files start first, so that the workers finish together."""
    longest = ("check", "committed", "contract", "manual_commands", "paper", "tutorial")
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in longest)


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    """Each change of model collects garbage, which need not look at all that was imported."""
    forget_model()
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _no_download_in_a_quick_test(request, monkeypatch):
    """`score` runs the model by default, so a quick test on a committed oracle gives measure=False."""
    circuit_runner, hub_ids = Cell.circuit_runner, {hub_id for hub_id, _ in PINNED.values()}

    def guarded(self, *arguments):
        assert self.workspace.ref.source not in hub_ids, (
            f"a quick test would download {self.workspace.ref.name}"
        )
        return circuit_runner(self, *arguments)

    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(Cell, "circuit_runner", guarded)


@pytest.fixture
def small_searches(monkeypatch):
    for track in (NODES, EDGES):
        monkeypatch.setattr(type(track), "search", replace(track.search, steps=120, rounds=1, candidates=4))


@pytest.fixture(scope="session")
def checkout():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def tiny_model():
    """A function from a family's name to its model."""
    return tiny.model


@pytest.fixture(scope="session")
def ioi_oracle():
    return load_oracle(COMMITTED / "gpt2" / "ioi" / "nodes")


@pytest.fixture(scope="session")
def _built_study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    tiny.hf_model("gpt2").save_pretrained(folder / "tiny")
    tiny.word_tokenizer().save_pretrained(folder / "tiny")
    tiny.write_pairs(folder / "pairs.jsonl", tiny.random_pairs(24))
    truepatch.oracle(folder / "pairs.jsonl", model=folder / "tiny", out=folder / "results")
    return folder


@pytest.fixture
def study(_built_study, tmp_path):
    """A user's folder with a tiny model, pairs and their oracle. Returns the API's arguments for them."""
    shutil.copytree(_built_study, tmp_path, dirs_exist_ok=True)
    return {"task": "pairs.jsonl", "model": "tiny"}


@pytest.fixture(scope="session")
def _built_edge_study(_built_study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("edges")
    shutil.copytree(_built_study, folder, dirs_exist_ok=True)
    truepatch.oracle(folder / "pairs.jsonl", model=folder / "tiny", track="edges", out=folder / "results")
    return folder


@pytest.fixture
def edge_study(_built_edge_study, tmp_path):
    """`study`, with an edge oracle too."""
    shutil.copytree(_built_edge_study, tmp_path, dirs_exist_ok=True)
    return {"task": "pairs.jsonl", "model": "tiny"}


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Fitted lenses go to a temporary folder. The models stay where Hugging Face keeps them."""
    import huggingface_hub.constants

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", huggingface_hub.constants.HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def _built_gym(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gym")
    tiny.hf_model("neox").save_pretrained(folder / "tiny")
    tiny.word_tokenizer([*tiny.WORDS[:-2], "dog", "give"]).save_pretrained(folder / "tiny")
    (folder / "gym.json").write_text(json.dumps({"agr_gender": tiny.CONSTRUCTION}))
    truepatch.oracle(
        "agr_gender",
        templates=folder / "gym.json",
        model=folder / "tiny",
        track="residual",
        out=folder / "results",
    )
    return folder


@pytest.fixture
def gym(_built_gym, tmp_path):
    """Like `study`, with a task that has classes, regions and a train split, and its residual oracle."""
    shutil.copytree(_built_gym, tmp_path, dirs_exist_ok=True)
    return {"task": "agr_gender", "templates": "gym.json", "model": "tiny"}


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process. Keyword arguments become flags."""

    def run(*arguments, **flags):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main([*map(str, arguments), *(f"--{flag}={value}" for flag, value in flags.items())])
        return Finished(exit_.value.code, *capsys.readouterr())

    return run
