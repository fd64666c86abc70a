"""A record that is measured again, whether it is the user's, an earlier release's or a committed one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import stored

import truepatch
from truepatch import TruepatchError
from truepatch.base.provenance import stamp
from truepatch.records.measurement import measurement_of
from truepatch.records.store import (
    COMMITTED,
    find_measurements,
    intact_record,
    read_arrays,
    read_record,
    update_record,
    writable_path,
)
from truepatch.repro.maintenance.rewrite import rewrite_records

OLD = Path(__file__).with_name("released") / "format-3-side-files/records"
NODES = Path("results/records/gpt2/capital/nodes")


@pytest.fixture
def old():
    """The files of an earlier release's record, its added circuit scores and its verification."""
    shutil.copytree(OLD, "results/records")
    return sorted(NODES.iterdir())


def verification(pairs):
    (record,) = OLD.glob("gpt2/*/*/attribution-*")
    return read_record(record)["verifications"][0] | {"pairs": pairs, **stamp()}


def row_of(method="attribution-patching", task="capital", track="nodes"):
    (row,) = truepatch.leaderboard(task=task, track=track, model="gpt2", method=method)
    return row


def test_side_files_are_read_as_part_of_their_record(old):
    own, added, verified = (json.loads(path.read_text()) for path in old)
    record = stored.stored_json(old[0])
    circuit = record["scores"]["circuit"]
    assert (circuit["alone"], record["circuit_errors"]) == (added["circuit"]["faithfulness"], added["errors"])
    assert all(
        circuit[key] == added["circuit"][key] for key in ("sufficiency", "minimality", "recovery", "claim")
    )
    assert record["verifications"][0].items() >= {key: verified[key] for key in ("results", "time")}.items()
    assert (record["upgraded_from"], record["time"]) == (own["fingerprint"], own["time"])
    assert [report["valid"] for report in truepatch.validate("results")] == [True] * 5


def test_an_older_record_that_is_written_again_loses_nothing(old):
    files, before = {path: path.read_bytes() for path in old}, stored.stored_json(old[0])
    update_record(read_record(old[0]), verification=verification(8))
    assert {*files.values()} < {path.read_bytes() for path in NODES.iterdir()}
    for path in old[1:]:
        path.unlink()
    after = json.loads(old[0].read_text())
    assert [one["pairs"] for one in after["verifications"]] == [8, 33]
    del after["verifications"][0]
    assert {key for key in before | after if before[key] != after[key]} == {"updated", "fingerprint"}


def test_a_read_only_record_gives_the_verification_that_it_has(old, monkeypatch):
    monkeypatch.setattr("os.access", lambda *_: False)  # root can write anywhere
    monkeypatch.setattr("truepatch.pipeline.verification._verify", lambda *_: pytest.fail("the model ran"))
    assert truepatch.verify(old[0])["results"] == json.loads(old[2].read_text())["results"]
    assert sorted(NODES.iterdir()) == old


def test_a_file_that_cannot_be_read_hides_no_other_records_measurement(old):
    (NODES / "a-link.json").symlink_to("gone.json")
    circuit = json.loads(old[1].read_text())["circuit"]
    (found,) = find_measurements([NODES], circuit["claim"], "float32")
    assert found.scores["alone"] == circuit["faithfulness"]


def test_a_verification_without_its_replicates_is_refused(old):
    whole = stored.stored_json(old[0])
    del whole["verifications"][0]["replicates"]["sufficiency"]
    stored.save_signed(whole, old[0])
    with pytest.raises(TruepatchError, match="verification lacks the replicates"):
        truepatch.leaderboard(task="capital")


def test_a_damaged_side_file_is_named_and_only_it_is_set_aside(old):
    old[1].write_text(old[1].read_text().replace('"pairs": ', '"pairs": 1'))
    with pytest.raises(TruepatchError, match=f"{old[1].name}: edited or damaged"):
        truepatch.leaderboard(task="capital")
    assert intact_record(old[0])["verifications"]
    assert [path.exists() for path in old] == [True, False, True]


def test_a_verification_that_an_earlier_release_made_of_a_committed_record_still_shows(old):
    stray = json.loads(old[2].read_text()) | {"pairs": 60}
    shutil.rmtree("results")
    stored.save_signed(stray, NODES / old[2].name)
    assert (row_of()["verified"]["pairs"], row_of()["origin"]) == (60, "committed")


def test_a_committed_records_copy_is_whole_and_takes_its_place():
    (source,) = COMMITTED.glob("gpt2/capital/edges/eap-??????????.json")
    record, content = read_record(source), source.read_bytes()
    path = writable_path(record, COMMITTED.parent, Path("results/records"))
    copy = update_record(record, verification=verification(60), path=path)
    assert (source.read_bytes(), measurement_of(copy)) == (content, measurement_of(record))
    with np.load(path.with_suffix(".npz")) as arrays:
        np.testing.assert_equal(dict(arrays), read_arrays(record))
        assert "effects" in arrays
    row = row_of("eap", track="edges")
    assert (row["verified"]["pairs"], row["origin"]) == (60, "committed")

    stored.save_signed(stored.stored_json(path) | {"diagnostics": {"edited": 1}}, path)
    assert row_of("eap", track="edges")["origin"] == "local"


def test_a_committed_record_that_is_copied_out_of_its_table_finds_its_effects():
    (source,) = COMMITTED.glob("pythia-70m/gss_subord/edges/eap-??????????.json")
    shutil.copy(source.with_suffix(".npz"), ".")
    copied = read_record(Path(shutil.copy(source, ".")))
    np.testing.assert_equal(read_arrays(copied), read_arrays(read_record(source)))


def test_an_update_keeps_what_another_process_added_and_never_lands_on_another_claim(old):
    record = read_record(old[0])
    update_record(record, verification=verification(8))
    assert len(update_record(record, verification=verification(16))["verifications"]) == 3
    other = stored.stored_json(old[0])
    other["claims"][0]["scores"].reverse()
    stored.save_signed(other, old[0])
    with pytest.raises(TruepatchError, match="another claim"):
        update_record(record, verification=verification(4))


def test_rewriting_a_folder_changes_no_value_and_stores_its_effects_once(old):
    (neurons,) = Path("results/records").glob("*/*/neurons/*.json")
    stored.save_signed(json.loads(neurons.read_text()) | {"seed": 1}, twin := neurons.with_name("twin.json"))
    shutil.copy(neurons.with_suffix(".npz"), twin.with_suffix(".npz"))
    paths = [old[0], neurons, twin, *Path("results/records").glob("*/*/residual/*.json")]

    def contents():
        return [
            stored.stored_json(path)
            | {"arrays": read_arrays(read_record(path)), "shared_arrays": 0, "fingerprint": 0}
            for path in paths
        ]

    before = contents()
    for _ in range(2):
        rewrite_records(Path("results/records"))
        np.testing.assert_equal(contents(), before)
        assert sorted(Path("results").rglob("*.json")) == sorted(paths)
        assert sum("effects" in np.load(path) for path in Path("results").rglob("*.npz")) == 1
