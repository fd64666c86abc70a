"""No absolute path and no error's message reaches what is published. The text here is model-written."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stored import store_as, unpacked

import truepatch
from truepatch.records.publishing import published, published_parameters, without_paths
from truepatch.records.store import COMMITTED, read_record

ROOTS = ["/", "/.", "~/", "~jo/", "C:\\", "d:/", "\\\\server\\", "file:///", "/2031/"]
FOLDERS = st.lists(
    st.sampled_from(["secret", "secret two", "secret (3)", "o'secret", "秘secret"]), max_size=4
)
PROMPT = "the secret patient said"


@given(
    st.sampled_from(ROOTS),
    FOLDERS,
    st.sampled_from(["{}", "no {} here", "x ({}) y", "a={},b=2", "local:{}", '{{"to": "{}"}}', "{}: gone."]),
)
def test_a_path_is_hidden_wherever_it_stands(root, folders, around):
    text = around.format(root + ("\\" if "\\" in root else "/").join([*folders, "secret.pt"]))
    hidden = without_paths(text)
    assert "secret" not in hidden + published_parameters({"a": text})["a"]
    assert re.fullmatch(re.escape(around.format("@")).replace("@", r"<path \w{8}>"), hidden)
    assert without_paths(hidden) == hidden != without_paths(text.replace(".pt", ".npy"))


@pytest.mark.parametrize("text", ["a.pt|/secret/b", "sae+/secret/b", "x->/secret/b", "//secret/b"])
def test_a_path_is_hidden_after_any_separator(text):
    assert "secret" not in without_paths(text) + published_parameters({"a": text})["a"]


@pytest.mark.parametrize(
    "text",
    ["gpt2 / ioi / nodes", "and/or", "x /2", "/", "https://example.org/a/b", "EleutherAI/pythia-70m", "</b>"],
)
def test_other_text_is_left_alone(text):
    assert without_paths(text) == published_parameters({"a": text})["a"] == text


@pytest.mark.parametrize(
    ("status", "kind", "reason", "expected"),
    [
        ("error", "built-in", f"a.py, line 5: KeyError: '{PROMPT}'", "a.py, line 5: KeyError"),
        ("error", "file", f"a.py, line 5: Note: {PROMPT}", "a.py, line 5"),
        ("error", "file", f"a worker died on {PROMPT}", "its record says why"),
        ("skipped", "file", f"it cannot read {PROMPT}", "its record says why"),
        ("skipped", "built-in", "it needs labels", "it needs labels"),
    ],
)
def test_of_an_error_only_its_place_and_kind_are_kept(status, kind, reason, expected):
    store_as("mine", status=status, reason=reason)
    record = read_record(next(Path("results/records").glob("*.json")))
    record["task"]["kind"] = kind
    assert published(record)["reason"] == expected
    assert published(published(record)) == published(record)
    assert record["reason"] == reason


def test_a_failure_on_the_control_task_loses_its_message_and_nothing_else_changes():
    record = read_record(next(COMMITTED.glob("pythia-70m/agr_gender/residual/das-*.json")))
    assert published(record) == record
    stopped = "the method stopped on the control task"
    record["swaps"]["reasons"]["selectivity"] = f"{stopped} (a.py: KeyError: '{PROMPT}')"
    assert published(record)["swaps"]["reasons"] == {"selectivity": stopped}


@pytest.fixture
def private():
    for task in ("capital", "ioi"):
        for folder in ("/home/secret one/cache", "/home/secret two/cache"):
            store_as("mine", task=task, parameters={"cache": folder}, diagnostics={"from": folder})
        store_as("/srv/secret/scores", task=task, origin="handed-in", circuit=None)
        store_as("bad", task=task, status="error", reason=f"bad.py, line 5: KeyError: '{PROMPT}'")
        store_as("shy", task=task, status="skipped", reason="there is no C:\\Users\\secret\\w.pt")


FILTERS = [
    {"task": "capital", "family": "custom"},
    {"task": "capital,ioi", "method": "mine,bad,shy,/srv/secret/scores"},
    {"task": "capital", "method": "acdc", "versus": "mine (cache=/home/secret one/cache)"},
]


@pytest.mark.parametrize("filters", FILTERS)
def test_no_format_has_a_path_or_a_message(private, cli, monkeypatch, filters):
    monkeypatch.setattr("truepatch.compare.paper.Paper._figures", lambda *_: [])
    for name in ("md", "csv", "json", "latex", "html"):
        text = unpacked(cli("leaderboard", format=name, **filters).out)
        assert "mine" in text
        assert "secret" not in text


@pytest.mark.slow
def test_no_file_of_a_paper_has_one_and_a_filtered_run_removes_none(private):
    files = [Path(name) for name in truepatch.paper(**FILTERS[1])]
    assert any(b"mine (cache=&lt;path " in file.read_bytes() for file in files if file.suffix == ".svg")
    assert [file for file in files if "secret" in unpacked(file.read_text("latin-1"))] == []
    assert len(truepatch.paper(task="capital", method="bad")) < len(files)
    assert all(map(Path.exists, files))


def test_rows_that_differ_only_in_a_path_stay_apart_and_can_be_named_either_way(private, cli):
    own = truepatch.leaderboard(task="capital", method="mine")
    shown = cli("leaderboard", task="capital", method="mine", format="json").json
    assert len({row["label"] for row in shown}) == 2
    for row, public in zip(own, shown, strict=True):
        for label in (row["label"], public["label"]):
            assert truepatch.leaderboard(task="capital", method=label) == [row]


def test_the_user_still_sees_their_own_error(private, cli):
    assert PROMPT in cli("leaderboard", task="capital").out
    assert PROMPT in truepatch.leaderboard(task="capital", method="bad")[0]["reason"]
    assert "bad.py, line 5: KeyError." in cli("leaderboard", task="capital", format="md").out
