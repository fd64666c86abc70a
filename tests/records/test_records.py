import hashlib
import json
import os
from pathlib import Path

import jsonschema
import pytest

import truepatch
from truepatch import TruepatchError
from truepatch.base.storage import write_atomically
from truepatch.records.scores import CIRCUIT_SCORES, SITE_SCORES, SWAP_SCORES, VERIFIED_SCORES
from truepatch.records.store import COMMITTED, read_record
from truepatch.records.types import CircuitEstimates, SiteEstimates, SwapEstimates, VerifiedEstimates
from truepatch.records.validation import as_stored
from truepatch.repro.maintenance.schemas import generate_schemas

SCHEMA = json.loads((COMMITTED.with_name("schemas") / "record.json").read_text())


@pytest.fixture
def record():
    return truepatch.score(range(156), "ioi", measure=False)


def documented_fingerprint(record):
    rest = {key: value for key, value in record.items() if key != "fingerprint"}
    return hashlib.sha256(json.dumps(rest, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def saved(record, **options):
    Path("record.json").write_text(json.dumps(record, indent=4), **options)
    return Path("record.json")


def test_a_record_meets_the_published_schema_and_fingerprint(record):
    jsonschema.validate(record, SCHEMA)
    assert record["fingerprint"] == documented_fingerprint(record)


def test_saving_it_again_in_another_layout_is_no_edit(record):
    assert (
        as_stored(read_record(saved(dict(reversed(record.items())), encoding="utf-16", newline="\r\n")))
        == record
    )


def test_an_edited_score_is_refused(record):
    record["scores"]["faithfulness"]["value"] = 0.99
    with pytest.raises(TruepatchError, match=r"record\.json: edited or damaged"):
        read_record(saved(record))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda r: r.update(schema_version=6), "has schema_version 6"),
        (lambda r: r.pop("cost"), "missing required field `cost`"),
        (lambda r: r.update(scores=None), "lacks scores"),
        (lambda r: r["oracle"]["effects"].append("x"), r"at `\$\.oracle\.effects\[156\]"),
        (lambda r: r["claims"][0]["scores"].pop(), "not one for each site"),
        (lambda r: r["scores"]["replicates"].pop("minimality"), "lacks minimality"),
        (
            lambda r: r["scores"]["replicates"]["minimality"].pop(),
            r"length >= 200 - at `\$\.scores\.replicates",
        ),
        (lambda r: r["scores"]["minimality"].update(value=float("nan")), "NaN"),
    ],
)
def test_a_malformed_record_is_refused_even_with_a_matching_fingerprint(record, damage, message):
    damage(record)
    with pytest.raises(TruepatchError, match=message):
        read_record(saved({**record, "fingerprint": documented_fingerprint(record)}))


@pytest.mark.parametrize("number", ["NaN", "Infinity", "-Infinity", "1e999"])
def test_a_null_that_is_edited_to_no_number_is_refused(record, number):
    record["oracle"]["additivity"] = None
    path = saved({**record, "fingerprint": documented_fingerprint(record)})
    read_record(path)
    path.write_text(path.read_text().replace('"additivity": null', f'"additivity": {number}'))
    with pytest.raises(TruepatchError, match="NaN or an infinity"):
        read_record(path)


def test_validate_names_every_bad_file_and_passes_over_other_json(record, cli):
    Path("notes.json").write_text('{"scores": {}}')
    Path("cut.json").write_text(json.dumps(record)[:500])
    saved({**record, "seed": 5})
    finished = cli("validate", ".")
    assert (finished.code, finished.out) == (1, "1 of 3 valid\n")
    assert [line.split()[1].rstrip(":,") for line in finished.err.splitlines()] == ["cut.json", "record.json"]
    assert "not a record" in cli("validate", "notes.json").err


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    write_atomically(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(TruepatchError, match="No space left"):
        write_atomically(tmp_path / "file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("name", ["../../up", "/", "a\\b:c", "方法", ".hidden"])
def test_a_name_stays_text_and_inside_the_output_folder(tmp_path, name):
    assert truepatch.score(range(156), "ioi", name=name, measure=False)["method"]["name"] == name
    (path,) = tmp_path.rglob("*.json")
    assert path.parent == tmp_path / "results/records/gpt2/ioi/nodes"
    assert name in [row["method"] for row in truepatch.leaderboard(task="ioi", track="nodes")]


def test_the_types_have_every_score_of_the_table():
    for scores, typed in (
        (SITE_SCORES, SiteEstimates),
        (CIRCUIT_SCORES, CircuitEstimates),
        (SWAP_SCORES, SwapEstimates),
        (VERIFIED_SCORES, VerifiedEstimates),
    ):
        assert {score.name for score in scores} == typed.__annotations__.keys()


def test_the_published_schemas_are_those_that_the_types_give():
    for path, content in generate_schemas().items():
        assert json.loads(path.read_text()) == json.loads(content), "Run `make manual`."


def test_a_record_of_a_later_track_asks_for_an_upgrade(record):
    record["track"] = "features"
    with pytest.raises(TruepatchError, match=r"track 'features'.*Upgrade"):
        read_record(saved({**record, "fingerprint": documented_fingerprint(record)}))
