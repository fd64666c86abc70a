import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import truepatch
from truepatch.cli import app


@pytest.mark.parametrize(("what", "name"), [("tasks", "ioi-abc"), ("methods", "random"), ("models", "gpt2")])
def test_list(cli, what, name):
    assert name in [entry["name"] for entry in cli("list", what, "--json").json]
    assert f"\n{name} " in cli("list", what).out


def test_help_lists_every_command_with_an_example_that_it_takes(cli):
    examples = [shlex.split(line) for line in re.findall(r"\$ truepatch (.*)", cli("--help").out)]
    assert (examples[0][0], sorted(name for name, *_ in examples)) == ("evaluate", sorted(app.commands))
    for name, *arguments in examples:
        app.commands[name].make_context(name, arguments)
        assert f"truepatch {name}" in cli(name, "--help").out.partition("Example:")[2]


@pytest.mark.parametrize("filters", [{}, {"task": "capital"}, {"task": "ioi", "track": "residual"}])
def test_a_terminals_table_has_one_line_of_legend_which_leads_to_the_rest(cli, filters):
    text = cli("leaderboard", **filters).out
    (legend,) = text.rstrip().rpartition("\n\n")[2].splitlines()
    terms = " ".join(cli(*re.search("`truepatch (.*)`", legend)[1].split()).out.lower().split())
    headings = re.split(r"\s{2,}", re.search("^rank.*", text, re.MULTILINE)[0])
    assert [heading for heading in headings if heading.lower().split()[0] not in terms] == []


@pytest.mark.slow
def test_a_command_shows_a_methods_warnings_and_not_the_libraries(study):
    Path("noisy.py").write_text(
        "import warnings, torch, transformers\nfrom truepatch import Claim, method\n"
        "@method\ndef noisy(subject):\n    warnings.warn('mine')\n"
        "    warnings.warn_explicit('theirs', UserWarning, 'a.py', 1, 'torch.nn')\n"
        "    transformers.logging.get_logger('transformers.a').warning('theirs')\n"
        "    return Claim(scores=torch.rand(len(subject.sites)))\n"
    )
    command = [sys.executable, "-m", "truepatch", "run", "noisy.py", "--task=pairs.jsonl", "--model=tiny"]
    errors = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    assert ("UserWarning: mine" in errors, "theirs" in errors, "Loading weights" in errors) == (
        True,
        False,
        False,
    )


def test_the_api_has_every_verb():
    verbs = ("list", "patch", "pairs", "oracle", "run", "score", "leaderboard", "validate")
    assert all(callable(getattr(truepatch, verb)) for verb in verbs)
    assert [manifest["task"]["name"] for manifest in truepatch.oracle("core")] == [
        "ioi",
        "ioi-abc",
        "capital",
    ]


def test_a_method_run_elsewhere_scores_as_it_does_in_the_harness(study, cli):
    inside = cli("run", "attribution-patching", "--json", **study).json
    handout = cli("pairs", "--json", **study).json
    Path("outside.json").write_text(
        json.dumps(dict(zip(handout["sites"], inside["claims"][0]["scores"], strict=True)))
    )
    outside = cli("score", "outside.json", "--json", **study).json
    assert outside["scores"] == inside["scores"]
    assert (inside["origin"], outside["origin"], outside["method"]["name"]) == (
        "harness",
        "handed-in",
        "outside",
    )


@pytest.mark.slow
def test_a_method_file_is_a_script(study, checkout):
    command = [
        sys.executable,
        checkout / "methods/activation_patching.py",
        "--task=pairs.jsonl",
        "--model=tiny",
    ]
    record = json.loads(subprocess.check_output([*command, "--json"]))
    assert record["scores"]["faithfulness"]["value"] == pytest.approx(1)
    assert truepatch.run("activation-patching", **study) == record


def test_pairs_hands_out_explain_alone_and_overwrites_only_when_asked(cli, ioi_oracle):
    handout = cli("pairs", "--json", task="ioi").json
    path = Path("results/pairs/gpt2/ioi/nodes.json")
    assert json.loads(path.read_text()) == handout
    assert [tuple(pair["clean_ids"]) for pair in handout["pairs"]] == [
        p.clean_ids for p in ioi_oracle.splits.explain
    ]
    path.write_text("my notes")
    assert (cli("pairs", task="ioi").code, path.read_text()) == (1, "my notes")
    assert cli("pairs", "--force", task="ioi").code == 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run atribution-patching --task ioi", "Did you mean attribution-patching?"),
        ("run random --task capitol", "Did you mean capital?"),
        ("run random --task absent.jsonl", "absent.jsonl: cannot be read"),
        ("run random --task ~nobody-here/x.jsonl", "x.jsonl: cannot be read"),
        ("run random --task ioi --seed -1", "The seed is -1"),
        ("run random --task ioi --track synapses", "no track 'synapses'"),
        ("run random --task ioi --out file", "cannot write here"),
        ("score file --task ioi", "file: the scores have shape (2,)"),
        ("score file --task ioi --model pythia-160m", "no nodes oracle for pythia-160m on ioi"),
        ("patch --task ioi --sites ,", "list of sites is empty"),
        ("leaderboard absent", "absent: no such file or folder"),
        ("leaderboard --model pythia-14m", "No record matches"),
        ("validate .", "holds no record or oracle"),
        ("list oracles", "Choose from: tasks, methods, models"),
    ],
)
def test_bad_input_gets_one_line(cli, command, message):
    Path("file").write_text("[1, 2]")
    finished = cli(*command.split())
    assert (finished.code, finished.out, finished.err.count("\n")) == (1, "", 1)
    assert message in finished.err


@pytest.mark.parametrize(("task", "track"), [("core", "nodes"), ("causalgym", "residual")])
def test_a_tasks_board_keeps_to_its_usual_track_as_others_gain_records(task, track):
    assert {row["track"] for row in truepatch.leaderboard(task=task)} == {track}
    assert len({row["track"] for row in truepatch.leaderboard(task=task, track="all")}) >= 4
