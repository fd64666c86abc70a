"""A name, a hub id or a folder gives the model that is there now, and only that model's oracles."""

import errno
import hashlib
import importlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import tiny
from huggingface_hub.utils import _http

import truepatch
from truepatch import TruepatchError
from truepatch.base.errors import ModelUnavailableError
from truepatch.base.storage import file_sha256, json_hash
from truepatch.oracle.core import models
from truepatch.oracle.core.models import PINNED, model_files, resolve_model
from truepatch.oracle.engine.loading import forget_model
from truepatch.repro.suites import worker
from truepatch.repro.suites.worker import FileBundle

http = importlib.import_module(type(huggingface_hub.get_session()).__module__.partition(".")[0])
FIRST, SECOND = "1" * 40, "2" * 40
TEMPLATE = "{% for m in messages %}{{ m['content'] }}{% endfor %}"


class Hub:
    """Answers the hub's client in this process. Every repository has the same commits."""

    def __init__(self):
        self.commits, self.main, self.requests, self.trouble = {}, None, 0, lambda name: None

    def push(self, commit, folder):
        self.commits[commit], self.main = Path(folder).resolve(), commit

    def answer(self, request):
        self.requests += 1
        revision, _, name = request.url.path.partition("/resolve/")[2].partition("/")
        if status := self.trouble(name):
            return http.Response(status)
        commit = self.main if revision == "main" else revision
        headers = {"X-Repo-Commit": commit}
        if commit not in self.commits or not (path := self.commits[commit] / name).is_file():
            return http.Response(404, headers=headers | {"X-Error-Code": "EntryNotFound"} if name else {})
        content = path.read_bytes()
        headers |= {"ETag": hashlib.sha256(content).hexdigest(), "Content-Length": str(len(content))}
        return http.Response(200, headers=headers, content=b"" if request.method == "HEAD" else content)


@pytest.fixture
def hub(study, tmp_path, monkeypatch):
    hub = Hub()
    hub.push(FIRST, "tiny")
    client = http.Client(transport=http.MockTransport(hub.answer))
    monkeypatch.setattr(_http, "_GLOBAL_CLIENT", client)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    forget_model()
    return hub


def no_network(_):
    raise http.ConnectError("no route")


def no_disk(name):
    if name.endswith(".safetensors"):
        raise OSError(errno.ENOSPC, "No space left on device", str(Path.cwd()))


def run(model, task="pairs.jsonl", **options):
    return truepatch.run("layer-prior", task, model=model, **options)


def test_a_branch_that_moves_gets_a_new_oracle_and_keeps_the_old_one(hub):
    first = run("lab/model")
    hub.push(SECOND, tiny.saved("llama"))
    second = run("lab/model")
    assert (first["model"]["revision"], second["model"]["revision"]) == (FIRST, SECOND)
    exact = truepatch.oracle("pairs.jsonl", model="llama")
    assert truepatch.oracle("pairs.jsonl", model="lab/model")["clean"] == exact["clean"]
    hub.requests = 0
    assert run("lab/model", revision=FIRST) == first
    assert truepatch.pairs("pairs.jsonl", model="lab/model")["model"] == second["model"]
    assert len({row["oracle"] for row in truepatch.leaderboard(model="lab/model")}) == 2
    assert hub.requests == 0


def test_scores_are_not_held_against_an_oracle_that_the_cache_knows_to_be_old(hub):
    truepatch.oracle("pairs.jsonl", model="lab/model")
    hub.push(SECOND, tiny.saved("llama"))
    huggingface_hub.hf_hub_download("lab/model", "config.json")
    with pytest.raises(TruepatchError, match=f"has changed.*--revision {FIRST}"):
        truepatch.score(np.arange(15), "pairs.jsonl", model="lab/model")


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        (no_network, "network"),
        (lambda _: 403, "HTTP 403"),
        (lambda _: 404, "HTTP 404"),
        (lambda _: 503, "download failed"),
        (lambda name: name.startswith(("model.", "pytorch_model")) and 403, "Cannot load"),
        (no_disk, "No space left"),
    ],
)
@pytest.mark.parametrize("model", ["lab/model", "distilgpt2"])
def test_a_model_that_cannot_be_had_says_so_at_once(hub, monkeypatch, model, trouble, message):
    hub.push(PINNED["distilgpt2"][1], "tiny")
    hub.trouble = trouble
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waited to try again"))
    with pytest.raises(ModelUnavailableError, match=message) as caught:
        truepatch.check("pairs.jsonl", model=model)
    assert "/" not in str(caught.value).replace(model, "")


@pytest.mark.parametrize("lost", [None, "model.safetensors", "tokenizer*"])
def test_with_no_network_the_cache_has_to_do(hub, lost):
    expected = truepatch.check("pairs.jsonl", model="lab/model")["gap"]
    forget_model()
    hub.trouble, hub.requests = no_network, 0
    if lost:
        for path in Path("hub").glob(f"*/snapshots/*/{lost}"):
            path.unlink()
        with pytest.raises(ModelUnavailableError, match="network"):
            truepatch.check("pairs.jsonl", model="lab/model")
    else:
        assert truepatch.check("pairs.jsonl", model="lab/model")["gap"] == expected
    assert hub.requests <= 2


@pytest.mark.parametrize("dropped", [(), ("config.json",)])
def test_an_adapter_on_the_hub_is_refused(hub, dropped):
    Path("tiny/adapter_config.json").write_text("{}")
    for name in dropped:
        Path("tiny", name).unlink()
    with pytest.raises(TruepatchError, match="holds an adapter"):
        truepatch.check("pairs.jsonl", model="lab/model")


@pytest.mark.parametrize("name", PINNED)
def test_a_pinned_model_is_the_same_by_its_name_and_by_its_hub_id(name):
    assert resolve_model(PINNED[name][0]) == resolve_model(name)
    assert resolve_model(name).key == name


def test_what_was_stored_under_a_hub_id_is_found_once_that_is_pinned(hub, monkeypatch):
    record = run("lab/model")
    monkeypatch.setitem(PINNED, "short", ("lab/model", FIRST))
    for model in ("short", "lab/model"):
        assert run(model) == record
        assert [row["oracle"] for row in truepatch.leaderboard(model=model)] == [record["oracle"]["sha256"]]


def test_a_path_is_a_folder_whatever_it_is_called(hub, study):
    expected = truepatch.patch(**study, sites="m0")["effects"]
    for name in ("distilgpt2", "EleutherAI/pythia-410m"):
        shutil.copytree("tiny", name)
        assert truepatch.patch("pairs.jsonl", model=Path(name), sites="m0")["effects"] == expected
    with pytest.raises(TruepatchError, match="in place of the hub's model"):
        truepatch.check("pairs.jsonl", model="pythia-410m")
    for missing in (Path("gpt2"), str(Path.cwd() / "gpt2"), "./absent", "results"):
        with pytest.raises(ModelUnavailableError, match=r"folder with a config\.json") as caught:
            truepatch.check("pairs.jsonl", model=missing)
        assert str(Path.cwd()) not in str(caught.value)


@pytest.fixture
def chats(study):
    rows = map(json.loads, Path("pairs.jsonl").read_text().splitlines())
    rows = [
        row | {key: [{"role": "user", "content": row[key]}] for key in ("clean", "corrupt")} for row in rows
    ]
    Path("chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "chats.jsonl"


@pytest.mark.parametrize("file", ["chat_template.jinja", "additional_chat_templates/default.jinja"])
def test_a_chat_template_counts_for_chats_and_for_nothing_else(study, chats, file):
    plain, template = run("tiny"), Path("tiny", file)
    template.parent.mkdir(exist_ok=True)
    template.write_text(TEMPLATE)
    first = run("tiny", chats)
    truepatch.patch(chats, model="tiny", sites="m0", save_spec="spec.json")
    template.write_text(f"{TEMPLATE} ban")
    assert run("tiny", chats)["oracle"]["effects"] != first["oracle"]["effects"]
    assert {pair["clean_tokens"][-1] for pair in truepatch.pairs(chats, model="tiny")["pairs"]} == {" ban"}
    assert run("tiny") == plain
    with pytest.raises(TruepatchError, match="has changed"):
        truepatch.patch(spec="spec.json")
    template.write_text(TEMPLATE)
    assert run("tiny", chats) == first
    assert truepatch.patch(spec="spec.json")["effects"]


def test_an_oracle_that_names_no_template_is_used_while_its_prompts_are_the_same(chats, monkeypatch):
    (template := Path("tiny/chat_template.jinja")).write_text(TEMPLATE)
    with monkeypatch.context() as earlier:
        earlier.setattr(models, "_CHAT_TEMPLATES", ())
        record = run("tiny", chats)
    files = {path.name: file_sha256(path) for path in Path("tiny").iterdir() if path != template}
    assert record["model"]["revision"] == json_hash(files)
    assert run("tiny", chats) == record
    template.write_text(f"{TEMPLATE} ban")
    assert run("tiny", chats)["oracle"]["effects"] != record["oracle"]["effects"]


@pytest.mark.parametrize("own", [TEMPLATE, None])
def test_a_worker_with_another_template_is_sent_the_clients(study, own):
    template = Path("tiny/chat_template.jinja")
    if own:
        template.write_text(own)
    request = worker.ModelRequest(resolve_model("tiny"), "cpu")
    files = FileBundle.of(Path(request.ref.source), model_files(Path(request.ref.source)))
    template.write_text("another")
    forget_model()
    worker.forget()

    def read_template(model):
        return model().tokenizer.backend.chat_template

    assert isinstance(worker.call(read_template, request)[0], worker.ModelMissing)
    assert worker.call(read_template, replace(request, files=files))[0] == own
    worker.forget()
