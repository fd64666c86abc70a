"""What keeps rows comparable: their form, their class of cost, and one way of scoring every direction."""

import copy
import csv
import io
from pathlib import Path

import numpy as np
import pytest
import stored

import truepatch
from truepatch import TruepatchError
from truepatch.compare.index import RecordIndex
from truepatch.compare.means import rows_of
from truepatch.compare.ranking import leaders_by_cost
from truepatch.compare.tables.scores import View, oracle_tables
from truepatch.methods.harness.discovery import built_in_methods
from truepatch.oracle import store
from truepatch.oracle.claims.directions import Swaps
from truepatch.oracle.scoring.estimates import score_swaps
from truepatch.records.store import COMMITTED, read_record
from truepatch.records.tracks import TRACKS
from truepatch.repro.committed.rescore import rescore
from truepatch.repro.maintenance.data import add_later_scores, drop_all_but
from truepatch.repro.maintenance.result_tables.rows import committed_entries


def test_every_committed_row_has_the_form_that_its_method_states_for_that_track():
    stated = {file.method.name: file.method for file in built_in_methods()}
    assert all(method.fidelity.keys() >= set(method.tracks) for method in stated.values())
    for row in (entry.row for entry in committed_entries()):
        form = stated[row["method"]].find_fidelity(TRACKS[row["track"]], row["parameters"])
        assert row["fidelity"] == form, row["label"]


def test_only_the_setting_that_departs_from_its_paper_is_adapted(study):
    records = (
        truepatch.run("matryoshka-attribution", **study, params={"loss": loss, "steps": 2})
        for loss in ("logit-diff", "cmd")
    )
    assert [record["method"]["fidelity"] for record in records] == ["published", "adapted"]


@pytest.mark.parametrize("medium", ["terminal", "document"])
def test_every_kind_of_table_shows_each_rows_form(medium):
    (table,) = oracle_tables(truepatch.leaderboard(task="ioi", track="edges"), View(medium))
    lines = {line.of["method"]: " ".join(line.cells) for line in table.lines}
    assert "published" in lines["eap"]
    assert "adapted" in lines["edge-attribution-patching"]
    assert not {"published", "adapted"} & set(lines["random"].split())


def test_a_users_method_may_state_its_form_and_a_wrong_one_is_refused(study, cli):
    text = "import truepatch\n@truepatch.method({})\ndef mine(s):\n    return truepatch.Claim(s.gates(1.0))\n"
    Path("mine.py").write_text(text.format("fidelity='adapted'"))
    assert truepatch.run("mine.py", **study)["method"]["fidelity"] == "adapted"
    assert "mine: adapted from its paper." in cli("leaderboard", **study).out
    Path("mine.py").write_text(text.format(""))
    assert "fidelity" not in truepatch.run("mine.py", **study)["method"]
    for wrong in ("'faithful'", "{'edges': 'adapted'}"):
        Path("mine.py").write_text(text.format(f"fidelity={wrong}"))
        with pytest.raises(TruepatchError, match="Give one of published, adapted, original"):
            truepatch.run("mine.py", **study)


def priced(shares):
    """Records on ioi's nodes, with these shares of exact patching's FLOPs."""
    entries = RecordIndex().entries(["ioi"], "gpt2")
    records = {e.row["method"]: e.records[0] for e in entries if e.row["track"] == "nodes"}
    records = {name: copy.deepcopy(records[name]) for name in (*shares, "activation-patching")}
    exact = records["activation-patching"]["cost"]["flops"]
    for name, share in shares.items():
        records[name]["cost"]["flops"] = int(share * exact)
    return [records[name] for name in shares]


def test_each_class_of_cost_has_the_best_method_that_is_no_dearer():
    shares = {"random": 0, "vanilla-gradient": 0.01, "attribution-patching": 0.05, "kernel-shap": 0.06}
    records = priced(shares | {"activation-patching": 1, "acdc": 1.01})
    for record, f in zip(records, (0.9, 0.1, 0.2, 0.3, 0.4, 0.5), strict=True):
        record["scores"]["circuit"]["faithfulness"]["value"] = f
    rows = rows_of(records)
    assert {name: row["method"] for name, row in leaders_by_cost(rows).items()} == {
        "twentieth": "attribution-patching",
        "whole": "activation-patching",
        "any": "acdc",
    }
    assert "FLOPs: attribution-patching †, 0.20" in next(oracle_tables(rows, View())).notes[0]
    assert leaders_by_cost([row for row in rows if row["cost_class"] != "twentieth"])["twentieth"] is None
    assert not leaders_by_cost(rows_of(priced(shares)))


def test_exact_patching_is_within_the_whole_of_its_own_cost_though_it_was_taken_from_the_oracle():
    rows = [entry.row for entry in committed_entries() if entry.row["method"] == "exact-edge-patching"]
    assert any(row["cost"] is None for row in rows)
    assert {row["cost_class"] for row in rows} == {"whole"}


def test_every_circuit_oracle_knows_the_price_of_exact_patching_and_a_mean_has_the_mean_price():
    entries = committed_entries()
    assert all(
        e.row["exact_flops_per_pair"] for e in entries if e.row["circuit"] and e.row["circuit"]["best_known"]
    )
    (exact,) = truepatch.leaderboard(benchmark="nodes-1", method="activation-patching")
    assert exact["exact_flops_per_pair"] == pytest.approx(exact["cost"]["flops_per_pair"])
    assert exact["cost_class"] == "whole"


@pytest.mark.parametrize(("share", "expected"), [(0, 0), (0.4, 0.4), (1, 1), (1.5, 0.5), (-1, -1)])
def test_swap_f_is_the_share_of_the_whole_vectors_effect_and_overshooting_costs(share, expected):
    oracle = store.load_oracle(store.COMMITTED / "pythia-70m/agr_gender/residual")
    heldout = oracle.heldout
    scores = score_swaps(Swaps(share * (heldout.patched - heldout.corrupt), None, "none"), oracle)
    assert scores["swap_faithfulness"]["value"] == pytest.approx(expected, abs=1e-6)
    gain = scores["accuracy"]["value"] - np.mean(heldout.corrupt > 0)
    assert scores["accuracy_gain"]["value"] == pytest.approx(gain, abs=1e-6)


@pytest.mark.parametrize("medium", ["terminal", "document"])
def test_a_random_direction_is_near_0_in_whatever_a_table_shows(medium):
    shown = []
    for table in oracle_tables(
        [e.row for e in committed_entries() if e.row["track"] == "residual"], View(medium)
    ):
        for line in table.lines:
            if line.of["method"] == "random-direction":
                shown += [float(cell.split()[0]) for cell in line.cells if "±" in cell]
    assert len(shown) >= 29 * 3
    assert np.abs(shown).max() < 0.08


def test_the_site_scores_of_directions_stay_in_the_data_and_show_when_sorted_by(cli):
    where = {"task": "agr_gender", "model": "pythia-70m"}
    rows = {
        row["method"]: row
        for row in csv.DictReader(io.StringIO(cli("leaderboard", format="csv", **where).out))
    }
    f = float(rows["random-direction"]["faithfulness"])
    assert f > 0.5
    line = next(
        line for line in cli("leaderboard", sort="site F", **where).out.splitlines() if " random-d" in line
    )
    assert f"{f:.2f}" in line
    assert cli("leaderboard", sort="IIA", **where).code == 0


def test_a_record_that_was_given_later_scores_keeps_all_that_it_had(tmp_path):
    (source,) = COMMITTED.glob("pythia-70m/agr_gender/residual/pca-*.json")
    today, later = stored.stored_json(source), ("swap_faithfulness", "accuracy_gain")
    old = copy.deepcopy(today)
    for name in later:
        del old["swaps"][name], old["swaps"]["replicates"][name]
    path = tmp_path / source.relative_to(COMMITTED)
    stored.save_signed(old, path)
    path.with_suffix(".npz").write_bytes(source.with_suffix(".npz").read_bytes())
    assert read_record(path)["swaps"]["swap_faithfulness"] is None
    add_later_scores(tmp_path)
    record = rescore(path, store.load_oracle(store.COMMITTED / "pythia-70m/agr_gender/residual"))
    assert record["fingerprint"] == today["fingerprint"]
    drop_all_but([stored.stored_json(path)], tmp_path)
    assert path.exists()


def test_a_later_site_score_comes_from_the_stored_claim_and_moves_no_other(tmp_path):
    (source,) = COMMITTED.glob("gpt2/ioi/nodes/attribution-patching-*.json")
    old, path = stored.stored_json(source), tmp_path / source.relative_to(COMMITTED)
    expected = old["scores"].pop("minimality")
    del old["scores"]["replicates"]["minimality"]
    stored.save_signed(old, path)
    add_later_scores(tmp_path)
    scores = read_record(path)["scores"]
    assert scores.pop("minimality")["value"] == pytest.approx(expected["value"], abs=1e-6)
    del scores["replicates"]["minimality"]
    assert scores == old["scores"]
