import functools
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import tiny
from hypothesis import settings

import truepatch
from truepatch.cli import main
from truepatch.oracle.store import COMMITTED, load_oracle

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def checkout():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def tiny_model():
    """A function from a family's name to its model."""
    return functools.cache(lambda family: tiny.wrap(tiny.hf_model(family)))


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
