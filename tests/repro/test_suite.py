"""A user's suite: in this process, and on a real Dask scheduler with two workers."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import psutil
import pytest
import tiny
from distributed import Client, LocalCluster, Security, rpc

import truepatch
from truepatch import TruepatchError
from truepatch.oracle.core.models import model_files, resolve_model
from truepatch.oracle.engine.loading import nth_device
from truepatch.oracle.measure.build import Build, Plan, plan_oracle
from truepatch.oracle.store import load_oracle
from truepatch.records.tracks import NODES
from truepatch.repro.suites import cluster, local_cluster, worker
from truepatch.repro.suites.suite_file import merge_suites, read_suites
from truepatch.repro.suites.worker import FileBundle
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.tokenizer import Tokenizer

SUITE = """
models = "tiny"
tasks = ["pairs.jsonl"]
methods = ["attribution-patching", {name = "rise", params = {masks = 6}}, "mine.py", "broken.py"]
seeds = [0, 1]
"""
MINE = """
from neighbour import SCALE
from truepatch import Claim, method

@method
def mine(subject):
    scores = SCALE * subject.gradient(subject.gates(0.5))
    subject.bridge.W_E.data.zero_()
    return Claim(scores)
"""
BROKEN = "import truepatch\n\n@truepatch.method\ndef broken(subject):\n    return 1 / 0\n"
# Notes each load of a model, and stops the first worker that is given a second shard.
PRELOAD = """
import os, signal
from pathlib import Path
from truepatch.oracle.measure.build import Plan
from truepatch.repro.suites import worker

load, measure, shards = worker.load_model, Plan.measure, []
def noted(*arguments):
    with open("loads", "a") as log:
        log.write(f"{os.getpid()} {len(shards)}\\n")
    return load(*arguments)
def dying(*arguments):
    shards.append(1)
    if len(shards) == 2 and not Path("killed").exists():
        Path("killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return measure(*arguments)
def dask_setup(_worker):
    worker.load_model, Plan.measure = noted, dying
"""


@pytest.fixture
def suite(study):
    for name, text in (
        ("suite.toml", SUITE),
        ("mine.py", MINE),
        ("neighbour.py", "SCALE = 2"),
        ("broken.py", BROKEN),
    ):
        Path(name).write_text(text)
    return "suite.toml"


def assert_same(first, second):
    assert [(r["method"], r["seed"], r["status"]) for r in first] == [
        (r["method"], r["seed"], r["status"]) for r in second
    ]
    for one, other in zip(first, second, strict=True):
        np.testing.assert_allclose(one["oracle"]["effects"], other["oracle"]["effects"], atol=1e-5)
        for a, b in zip(one["claims"], other["claims"], strict=True):
            np.testing.assert_allclose(a["scores"], b["scores"], atol=1e-5)


@pytest.mark.slow
def test_a_suite_is_its_runs_one_by_one_and_skips_what_is_done(suite, study, monkeypatch):
    records = truepatch.repro.suite(suite, out="own")
    runs = (("attribution-patching", {}), ("rise", {"masks": 6}), ("./mine.py", {}), ("./broken.py", {}))
    assert_same(
        records,
        [truepatch.run(name, **study, params=own, seed=seed) for name, own in runs for seed in (0, 1)],
    )
    assert records[-1]["reason"].startswith("broken.py, line 5: ZeroDivisionError")

    monkeypatch.setattr(worker, "load_model", None)
    Path(suite).write_text(SUITE.replace(', "broken.py"', "").replace(', "mine.py"', ""))
    assert truepatch.repro.suite(suite, out="own") == records[:4]


def test_a_task_that_fails_does_not_stop_the_others(study):
    tiny.write_pairs(Path("few.jsonl"), tiny.random_pairs(3))
    Path("suite.toml").write_text('models = "tiny"\ntasks = ["few.jsonl", "pairs.jsonl"]\nmethods = "random"')
    with pytest.raises(TruepatchError, match=r"tiny on few: .* needs 16 pairs"):
        truepatch.repro.suite("suite.toml")
    assert list(Path("results/records").rglob("random-*.json"))


@pytest.mark.slow
def test_a_cluster_gives_the_serial_result_though_a_worker_is_killed(suite):
    tiny.write_pairs(Path("pairs.jsonl"), tiny.random_pairs(48))
    Path("preload.py").write_text(PRELOAD)
    dask, shared = (
        [sys.executable, "-m", "dask"],
        ["--scheduler-file", "address.json", "--host", "127.0.0.1", "--no-dashboard"],
    )
    commands = [[*dask, "scheduler", *shared, "--port", "0", "--dashboard-address", "127.0.0.1:0"]]
    commands += [[*dask, "worker", *shared, "--nthreads", "1", "--no-nanny", "--preload", "preload.py"]] * 2
    processes = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in commands]
    try:
        serial = truepatch.repro.suite(suite, out="serial")
        with Client(scheduler_file="address.json") as client:
            client.wait_for_workers(2, timeout=180)
        address = json.loads(Path("address.json").read_text())["address"]
        assert_same(truepatch.repro.suite(suite, scheduler=address, out="spread"), serial)
        assert sorted(own.poll() or 0 for own in processes) == [-9, 0, 0]
    finally:
        for process in processes:
            process.kill()
            process.wait()
    # Each worker's first load served the oracle and the built-in methods. A change of the weights costs
    # one more, unless it comes in the worker's last call.
    loads = Path("loads").read_text().splitlines()
    assert (sum(line.endswith(" 0") for line in loads), len(loads)) in ((2, 3), (2, 4))


def test_a_worker_without_the_clients_disk_is_sent_what_it_needs(suite, study):
    ref, entry = resolve_model("tiny"), read_suites(Path(suite))["suite"][4]
    model, source = (
        FileBundle.of(Path(ref.source), model_files(Path(ref.source))),
        FileBundle.of(Path.cwd(), entry.file.paths),
    )
    expected = truepatch.run("./mine.py", **study)["claims"][0]["scores"]
    (folder,) = Path("results/oracles").glob("*/*/nodes")
    shutil.rmtree("tiny")
    for path in source.files:
        Path(path).unlink()
    arguments = (
        worker.MethodCall("mine.py", source, entry.file.source_sha256, {}, {}, 0, NODES),
        load_oracle(folder).splits,
        ref.revision,
        None,
    )
    assert isinstance(
        worker.call(worker.run, worker.ModelRequest(ref, "cpu"), *arguments)[0], worker.ModelMissing
    )
    (outcome, _), _ = worker.call(worker.run, worker.ModelRequest(ref, "cpu", files=model), *arguments)
    np.testing.assert_allclose(outcome.claims[0].scores, expected, atol=1e-6)


def test_builds_that_share_a_folder_agree_on_one_oracle(study, tiny_model):
    plan = plan_oracle(tiny_model("gpt2"), Catalog().find("pairs.jsonl")[0], NODES)
    values = {
        own: plan.measure(plan.runner(tiny_model("gpt2"), own.split), own, lambda _: None)
        for own in plan.shards
    }

    def build(number):
        own = Build(plan, Path("shared/nodes"))
        for shard in plan.shards:
            own.keep(shard, values[shard] + number)  # as if each machine rounded differently
            time.sleep(0.001 * number)
        return own.finish(force=False).sha256

    Path("shared").mkdir()
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(build, range(8))) == {load_oracle(Path("shared/nodes")).sha256}
    assert sorted(path.name for path in Path("shared").iterdir() if path.name != ".lock") == ["nodes"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tasks = [ioi]", "not valid TOML .*line 1"),
        ('models = "gpt2"', "tasks is missing"),
        ('tasks = "ioi"\nseed = 1', "no key 'seed'"),
        ('tasks = "ioi"\nseeds = ["0"]', r"Write seeds = \[0, 1\]"),
        ('tasks = "ioi"\nseeds = -1', "out of range"),
        ('tasks = "ioi"\nseeds = [true]', r"Write seeds = \[0, 1\]"),
        ('tasks = "ioi"\ntolerance = 1', "tolerance is not a share"),
        ('models = [{name = "gpt2", tasks = "ioi"}, "distilgpt2"]', "tasks is missing"),
        ('suites = ["ioi"]', "Write suites = "),
        ('[suites]\ntasks = "ioi"', "suite tasks is not a table"),
        ('[suites.a]\ntask = "ioi"', "no key 'task'"),
        ('[suites.a.suites.b]\ntasks = "ioi"', "Write suites = "),
        ('tasks = "ioi"\nmethods = {name = ["rise", "lime"]}', 'Write name = "…"'),
        ('tasks = "ioi"\nmodels = {name = "pythia-70m", revision = ["step1", "step2"]}', "Write revision = "),
        ("tasks = []", "tasks is missing, empty"),
        ("tasks = 2026-01-01", "tasks is missing, empty or of the wrong kind"),
        ('task = "ioi"', "no key 'task'. Choose from: models, tasks"),
        ('tasks = "ioi"\nmodels = [{revision = "main"}]', "name is missing"),
        ('tasks = "ioi"\nmethods = [{name = "rise", param = 1}]', "no key 'param'. Choose from: name, track"),
        ('tasks = "ioi"\nmethods = {name = "rise", params = 1}', "Write params = {steps = 8}"),
        ('tasks = "ioi"\nmethods = "rize"', "Did you mean rise"),
        ('tasks = "ioi"\nmethods = {name = "rise", track = "edges"}', "no edges track"),
        ('tasks = "ioi"\nmethods = {name = "rise", params = {masks = []}}', "0 combinations"),
        ('tasks = "ioi"\nmethods = {name = "rise", params = {masks = "many"}}', "Give a whole number"),
    ],
)
def test_a_bad_suite_is_refused_before_any_work(text, message):
    Path("suite.toml").write_text(text)
    with pytest.raises(TruepatchError, match=f"suite.toml: .*{message}"):
        truepatch.repro.suite("suite.toml")


def test_shards_agree_on_the_order_of_regions_whichever_pair_comes_first(study):
    rows = pd.DataFrame(
        {key: getattr(p, key) for key in ("answer", "distractor")} for p in tiny.random_pairs(20)
    )
    rows["clean"], rows["corrupt"] = ([f"{w} {own} fan" for w in tiny.WORDS[:20]] for own in ("can", "dan"))
    rows["split"] = ["explain"] * 10 + ["heldout"] * 10
    rows["positions"] = [{"a": [4, 7], "b": [8, 11]}] + [{"b": [4, 7], "a": [8, 11]}] * 19
    rows.to_json("turned.jsonl", orient="records", lines=True)
    Path("suite.toml").write_text(
        'models = "tiny"\ntasks = "turned.jsonl"\nmethods = {name = "random", track = "residual"}'
    )
    sharded = truepatch.repro.suite("suite.toml", out="sharded")[0]["oracle"]
    whole = truepatch.run("random", "turned.jsonl", model="tiny", track="residual")["oracle"]
    for key, own in (("effects", rows[:10]), ("heldout_effects", rows[10:])):
        expected = truepatch.patch(own.drop(columns="split"), model="tiny", track="residual")["effects"]
        for oracle in (sharded, whole):
            assert dict(zip(oracle["sites"], oracle[key], strict=True)) == pytest.approx(expected, abs=1e-4)


def test_a_shard_that_runs_out_of_memory_stops_only_its_own_oracle(study, monkeypatch):
    tiny.write_pairs(Path("large.jsonl"), tiny.random_pairs(20, seed=1))
    Path("suite.toml").write_text(
        'models = "tiny"\ntasks = ["large.jsonl", "pairs.jsonl"]\nmethods = "random"'
    )

    def failing(*_):
        raise MemoryError

    monkeypatch.setattr(Plan, "measure", failing)
    with pytest.raises(TruepatchError, match=r"tiny on large: .* more memory"):
        truepatch.repro.suite("suite.toml")
    assert list(Path("results/records").rglob("random-*.json"))


def test_a_suite_refuses_an_oracle_whose_tokens_the_file_no_longer_gives_as_run_does(study, monkeypatch):
    truepatch.oracle(**study)
    Path("suite.toml").write_text('models = "tiny"\ntasks = "pairs.jsonl"\nmethods = "random"')
    encode = Tokenizer._encoded
    monkeypatch.setattr(Tokenizer, "_encoded", lambda *given: (*encode(*given), 5))
    for command in (lambda: truepatch.run("random", **study), lambda: truepatch.repro.suite("suite.toml")):
        with pytest.raises(TruepatchError, match="has other tokens than its file gives"):
            command()
    assert not list(Path("results").rglob("random-*.json"))


def test_a_task_may_say_how_it_is_read(study):
    Path("other.jsonl").write_text(Path("pairs.jsonl").read_text().replace('"clean"', '"text"'))
    Path("suite.toml").write_text(
        'tasks = [{name = "other.jsonl", columns = {clean = "text"}, no_bos = true}]'
    )
    task = read_suites(Path("suite.toml"))["suite"][0].task
    assert (task.name, task.pairs[0].clean) == ("other (no BOS)", tiny.random_pairs(1)[0].clean)


def test_workers_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    assert [nth_device("cuda", number) for number in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]
    assert [nth_device(device, 1) for device in ("cpu", "cuda:0")] == ["cpu", "cuda:0"]


def test_workers_share_the_cores_that_the_job_may_use(monkeypatch):
    def started(workers, **_):
        raise TruepatchError(workers[0]["options"]["env"]["OMP_NUM_THREADS"])

    monkeypatch.setattr(local_cluster, "SpecCluster", started)
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr("psutil.Process.cpu_affinity", lambda _: [0])
    with pytest.raises(TruepatchError, match=r"^1$"):
        cluster.dispatcher(1, None).__enter__()


def listening_ports():
    own = psutil.Process()
    return {
        f"{found.laddr.ip}:{found.laddr.port}"
        for process in (own, *own.children(recursive=True))
        for found in process.net_connections()
        if found.status == psutil.CONN_LISTEN
    }


@pytest.mark.slow
def test_the_local_cluster_opens_only_ports_that_turn_away_a_client_without_its_keys(monkeypatch):
    monkeypatch.setattr(local_cluster, "cpu_count", lambda: 3)
    before = listening_ports()
    with local_cluster.start_local_cluster(1) as started, Client(started, set_as_default=False) as client:
        assert client.submit(os.getenv, "OMP_NUM_THREADS").result() == "3"
        (nanny,) = started.workers.values()
        addresses = {started.scheduler_address, nanny.address, nanny.worker_address}
        assert {f"tls://{port}" for port in listening_ports() - before} == addresses
        assert all(address.startswith("tls://127.0.0.1:") for address in addresses)

        async def ask(address, keys):
            async with rpc(address, connection_args=keys.get_connection_args("client"), timeout=0.5) as peer:
                return await peer.identity()

        other = Security.temporary()
        other.tls_ca_file = started.security.tls_ca_file  # so that it is the server that refuses
        for address in addresses:
            assert client.sync(ask, address, started.security)["type"]
            for stranger in ((address, other), (address.replace("tls", "tcp"), Security())):
                with pytest.raises(OSError, match=r"before comm was established|closed"):
                    client.sync(ask, *stranger)

        with dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}):
            for address in (started.scheduler_address, started.scheduler_address.replace("tls", "tcp")):
                with pytest.raises(TruepatchError, match="put its keys in Dask's configuration"):
                    cluster.dispatcher(None, address).__enter__()

        keys = started.security.get_tls_config_for_role("client")
        Path("key.pem").write_text(keys["key"])
        Path("cert.pem").write_text(keys["cert"])
        tls = {"ca-file": "cert.pem", "client.cert": "cert.pem", "client.key": "key.pem"}
        with (
            dask.config.set({f"distributed.comm.tls.{key}": file for key, file in tls.items()}),
            cluster.dispatcher(None, started.scheduler_address),
        ):
            pass
    assert listening_ports() <= before


@pytest.mark.slow
def test_a_suite_runs_over_tls_and_gives_up_when_all_workers_are_gone(study, monkeypatch, caplog):
    Path("suite.toml").write_text('models = "tiny"\ntasks = "pairs.jsonl"\nmethods = "layer-prior"')
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1", "processes": False}
    with LocalCluster(n_workers=1, security=True, protocol="tls://", **options) as secure:
        assert secure.scheduler_address.startswith("tls://")
        assert truepatch.repro.suite("suite.toml", scheduler=secure)[0]["status"] == "ok"

        look = cluster._Watch.look

        def once_with_workers(watch):
            look(watch)
            secure.scale(0)

        monkeypatch.setattr(cluster._Watch, "look", once_with_workers)
        monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 0)
        tiny.write_pairs(Path("pairs.jsonl"), tiny.random_pairs(400))
        with pytest.raises(TruepatchError, match="All workers are gone"):
            truepatch.repro.suite("suite.toml", scheduler=secure)
    assert "The suite waits" in caplog.text


def test_lists_of_values_are_run_in_every_combination():
    Path("s.toml").write_text(
        'tasks = "ioi"\n'
        'methods = {name = "acdc", params = [{threshold = [0.1, 0.2], metric = ["kl", "logit-diff"]}, {}]}'
    )
    found = [
        (own.parameters["threshold"], own.parameters["metric"]) for own in read_suites(Path("s.toml"))["s"]
    ]
    assert found == [(0.1, "kl"), (0.1, "logit-diff"), (0.2, "kl"), (0.2, "logit-diff"), (0.01, "kl")]


def test_named_suites_share_the_keys_above_them_and_a_model_may_have_its_own_tasks():
    Path("s.toml").write_text(
        'tasks = "ioi"\nmethods = "random"\n'
        '[suites.a]\nmodels = ["gpt2", {name = "distilgpt2", tasks = "capital"}]\n'
        '[suites.b]\ntrack = "edges"\nmethods = ["random", {name = "random", track = "nodes"}]'
    )
    jobs = merge_suites(read_suites(Path("s.toml")).values())
    assert [(job.model.name, job.task.name, job.track.name) for job in jobs] == [
        ("gpt2", "ioi", "nodes"),
        ("distilgpt2", "capital", "nodes"),
        ("gpt2", "ioi", "edges"),
    ]


def test_a_suites_tolerance_screens_the_oracles_that_it_builds(study):
    Path("s.toml").write_text('models = "tiny"\ntasks = "pairs.jsonl"\nmethods = "eap"\ntolerance = 0.05')
    assert truepatch.repro.suite("s.toml")[0]["oracle"]["screen"]["tolerance"] == 0.05
