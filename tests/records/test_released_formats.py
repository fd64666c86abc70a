"""Files of every released format, kept as they were written. Add to them; never edit them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from stored import save_signed

import truepatch
from truepatch.base.storage import file_sha256
from truepatch.compare.means import rows_of
from truepatch.methods.harness.discovery import find_method
from truepatch.oracle.store import COMMITTED as ORACLES
from truepatch.oracle.store import load_oracle
from truepatch.records import types, upgrade
from truepatch.records.scores import Score
from truepatch.records.store import find_records, read_record
from truepatch.records.validation import other_format
from truepatch.repro.committed.rescore import recount, rescore, rescore_circuits

RELEASED = Path(__file__).with_name("released")


WITH_A_NEW_SCORE = """
import json, pathlib
import numpy as np
from truepatch.records import scores
size = scores.Score("size", "size")
scores.SITE_SCORES = scores.RECORD_PARTS["scores"] = (*scores.SITE_SCORES, size)
from truepatch.oracle.scoring import estimates
values = estimates._values
estimates._values = lambda *given: values(*given) | {size: np.full(201, given[1].sum())}

import truepatch
from truepatch.compare.tables.formats import as_csv, as_markdown
from truepatch.compare.tables.tasks import row_tables
from truepatch.compare.tables.scores import View
from truepatch.oracle.store import load_oracle
from truepatch.repro.committed.rescore import rescore
results = pathlib.Path("results")
rescore(*results.glob("records/*.json"), load_oracle(results / "oracles/gpt2/capital/nodes"))
truepatch.score(truepatch.Claim(circuit=["m0", "m1"]), "capital", name="newer", measure=False)
rows = truepatch.leaderboard(task="capital")
assert "size_low" in as_csv(rows) and "no size, because" in as_markdown(row_tables(rows, View()))
print(json.dumps(rows))
"""


def test_nodes_still_open_rank_and_score():
    shutil.copytree(RELEASED / "format-1", "results")
    assert [report["valid"] for report in truepatch.validate("results")] == [True, True]
    (path,) = Path("results/records").rglob("*.json")
    stored = json.loads(path.read_text())
    assert stored["oracle"]["sha256"] in [row["oracle"] for row in truepatch.leaderboard(task="capital")]
    again = truepatch.score(stored["claims"][0]["scores"], "capital", measure=False)
    assert again["oracle"]["sha256"] == stored["oracle"]["sha256"]
    assert again["oracle"]["effects"] == pytest.approx(stored["oracle"]["effects"], abs=1e-8)


def test_directions_and_trials_still_open_rank_and_score(cli):
    shutil.copytree(RELEASED / "format-1-residual", "results")
    assert [report["valid"] for report in truepatch.validate("results")] == [True] * 3
    trials, record = sorted(Path("results/records").glob("*.json"))
    recount(trials)
    rescore(record, load_oracle(Path("results/oracles/pythia-70m/gss_subord/residual")))
    stored = json.loads(record.read_text())["swaps"]["log_odds"]
    assert stored in [row["log_odds"] for row in truepatch.leaderboard(task="gss_subord")]


def test_edges_and_verifications_still_open_rank_and_score():
    shutil.copytree(RELEASED / "format-2-edges", "results")
    assert [report["valid"] for report in truepatch.validate("results")] == [True] * 3
    record, verification = sorted(Path("results/records").glob("*.json"))
    rescore(record, load_oracle(Path("results/oracles/pythia-70m/agr_sv_num_pp/edges")))
    stored = json.loads(verification.read_text())["results"]["cpr"]["value"]
    rows = truepatch.leaderboard(task="agr_sv_num_pp", track="edges")
    assert stored in [row["verified"]["cpr"]["value"] for row in rows if row["verified"]]
    assert '"input" -> "m0"' in Path(truepatch.export(record, format="dot")["path"]).read_text()


def test_options_specs_and_heads_only_still_open_rank_and_score():
    shutil.copytree(RELEASED / "format-2-options", "results")
    assert [report["valid"] for report in truepatch.validate("results")] == [True] * 3
    (spec,), (folder,) = Path("results/specs").rglob("*.json"), Path("results/oracles").glob("*/*/*")
    heads, own = sorted(Path("results/records").rglob("*.json"))
    for path in (heads, own):
        rescore(path, load_oracle(folder))
    assert [row["label"] for row in truepatch.leaderboard(task=spec)] == [
        "one-gradient",
        "heads (heads only)",
    ]
    again = truepatch.score(own, spec, model="pythia-14m")["scores"]
    assert (again.pop("circuit"), "options" in again["reasons"].pop("circuit")) == (None, True)
    assert again == json.loads(own.read_text())["scores"]


def test_an_emulator_still_validates_and_its_prediction_shows_marked_and_unranked(cli):
    shutil.copytree(RELEASED / "emulator-1", "results")
    assert [report["valid"] for report in truepatch.validate("results")] == [True] * 3
    (path,) = Path("results/records").rglob("*.json")
    stored = json.loads(path.read_text())["scores"]["circuit"]["faithfulness"]
    where = {"task": "agr_sv_num_pp", "model": "pythia-70m", "track": "nodes"}
    (row,) = truepatch.leaderboard(**where, method="predicted")
    assert (row["circuit"]["alone"], row["circuit"]["source"]) == (stored, "predicted")
    assert (row["rank"], row["circuit"]["rank"]) == (None, None)
    assert f"~{stored['value']:.2f}" in cli("leaderboard", **where).out
    (arrays,) = Path("results/oracles").rglob("emulator.npz")
    arrays.write_bytes(arrays.read_bytes()[:-1])
    assert [report["valid"] for report in truepatch.validate("results")] == [True, False, True]


@pytest.mark.slow
def test_a_prediction_gives_way_when_its_claim_is_handed_in_again():
    shutil.copytree(RELEASED / "emulator-1", "results")
    (path,) = Path("results/records").rglob("*.json")
    stored, where = path.read_bytes(), {"task": "agr_sv_num_pp", "model": "pythia-70m"}
    assert truepatch.score(path, **where, name="predicted")["scores"]["circuit"]["source"] == "measured"
    (row,) = truepatch.leaderboard(**where, track="nodes", method="predicted")
    (kept,) = path.parent.glob("*.upgraded")
    assert (row["circuit"]["source"], kept.read_bytes()) == ("measured", stored)


def test_records_that_hold_their_verifications_still_open_rank_and_score():
    shutil.copytree(RELEASED / "format-4", "results")
    assert [report["valid"] for report in truepatch.validate("results")] == [True] * 3
    for path in Path("results/records").rglob("*.json"):
        stored, oracle = json.loads(path.read_text()), load_oracle(ORACLES.joinpath(*path.parts[2:-1]))
        rescore_circuits(rescore(path, oracle), oracle)
        (row,) = truepatch.leaderboard(
            task="agr_sv_num_pp", model="pythia-70m", track=stored["track"], method=stored["method"]["name"]
        )
        assert row["verified"]["cpr"]["value"] == stored["verifications"][0]["results"]["cpr"]["value"]


def test_the_files_of_runs_with_no_oracle_are_still_scored():
    old, *newer = (
        truepatch.score(path, "agr_sv_num_pp", model="pythia-70m", measure=False)["claims"]
        for path in sorted(RELEASED.glob("*/claims/**/*.json"))
    )
    assert newer == [old, old]


@pytest.mark.parametrize("path", sorted(RELEASED.glob("format-5/**/*.json")), ids=lambda path: path.stem)
def test_the_current_version_meets_the_published_schema(path):
    schema = Path(types.__file__).with_name("schemas") / "record.json"
    jsonschema.validate(json.loads(path.read_text()), json.loads(schema.read_text()))


def test_a_submission_of_older_records_still_passes_review_with_or_without_side_files():
    folder = Path(shutil.copytree(RELEASED / "submission-1", "mine"))
    reviewed = truepatch.repro.review(folder)
    assert reviewed["records"] == 3

    (path,) = folder.glob("records/gpt2/ioi/nodes/*.json")
    record = json.loads(path.read_text())
    added = {key: record[key] for key in ("commit", "versions", "time")}
    added |= {"circuit_scores_version": 1, "circuit": record["scores"].pop("circuit"), "errors": None}
    name = save_signed(record, path)["fingerprint"]
    save_signed(added | {"record": name}, path.with_name(f"circuit-{name[:16]}.json"))
    manifest = json.loads((folder / "submission.json").read_text())
    for file in path.parent.iterdir():
        manifest["files"][file.relative_to(folder).as_posix()] = file_sha256(file)
    save_signed(manifest, folder / "submission.json")
    assert truepatch.repro.review(folder) == reviewed


def test_a_users_method_and_handed_in_scores_keep_their_released_hashes():
    """Or their stored records would be made again, as second rows."""
    Path("neighbour.py").write_text("SCALE = 2\n")
    Path("mine.py").write_text(
        "from neighbour import SCALE\nfrom truepatch import Claim, method\n\n"
        "@method\ndef mine(subject):\n    return Claim(SCALE * subject.gates(1))\n"
    )
    claims = (range(156), truepatch.Claim(circuit=["input->m0"]))
    hashes = [truepatch.score(claim, "ioi", measure=False)["method"]["source_sha256"] for claim in claims]
    assert [find_method("./mine.py").source_sha256, *hashes] == [
        "4b52467e85df68a846443d7522a263a457feffce9d2fd7a1b6fad65247ea1ab4",
        "9ba8050c97d45f6ac82ccffc86dc6511d132e1fc6481fe0adf04138209b214af",
        "d19b44a09966d73ca16bf0486dee3289b8501eabe52d562d84574e602f46f7f9",
    ]


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*/records/**/*.json")), ids=lambda path: path.stem)
def test_reading_gives_every_key_and_loses_nothing(path):
    stored = json.loads(path.read_text())
    if file_format := other_format(stored):
        assert file_format.read(path) == stored
        return
    record = read_record(path)
    assert record.keys() == types.Record.__annotations__.keys()
    for key, kind in (("method", types.MethodInfo), ("task", types.TaskInfo), ("oracle", types.OracleInfo)):
        assert record[key].keys() == kind.__annotations__.keys()
        assert stored[key].items() <= record[key].items()
    # The first file was made by an earlier text of its method than the released one.
    is_built_in = path.stem.startswith(("linear", "path")) or {
        "format-3-side-files",
        "format-4",
        "format-5",
    } & {*path.parts}
    assert record["method"]["version"] == (1 if is_built_in else None)


def test_every_stored_f_is_the_area_alone_and_has_no_rank():
    paths = [path for path in RELEASED.glob("*/records/**/*.json") if "format-5" not in path.parts]
    stored = {path: (json.loads(path.read_text()).get("scores") or {}).get("circuit") for path in paths}
    assert sum(map(bool, stored.values())) > 5
    for path, old in ((path, old) for path, old in stored.items() if old):
        new = (record := read_record(path))["scores"]["circuit"]
        assert (new["alone"], new["faithfulness"]) == (old["faithfulness"], None)
        assert new["replicates"].get("alone") == old["replicates"].get("faithfulness")
        assert all(new[key] == old[key] for key in ("sufficiency", "minimality", "recovery"))
        assert old["source"] == "predicted" or rows_of([record])[0]["rank"] is None


def test_a_new_score_is_one_line_and_its_formula_and_older_records_say_why_they_lack_it():
    shutil.copytree(RELEASED / "format-1", "results")
    printed = subprocess.check_output([sys.executable, "-c", WITH_A_NEW_SCORE], text=True)
    rows = {row["method"]: row for row in json.loads(printed)}
    assert rows["newer"]["size"]["value"] == 2
    assert rows["attribution-patching"]["size"] is None
    assert "before that score existed" in rows["attribution-patching"]["reasons"]["size"]


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*/records")), ids=lambda path: path.parent.name)
def test_older_records_open_after_a_new_circuit_score_or_verified_score(path, monkeypatch):
    expected = [*find_records(path)]
    for table in ("CIRCUIT_SCORES", "VERIFIED_SCORES"):
        monkeypatch.setattr(upgrade, table, (*getattr(upgrade, table), Score("new", "new")))
    found = [*find_records(path)]
    for record in found:
        if circuit := record["scores"]["circuit"]:
            assert (circuit.pop("new"), circuit["reasons"].pop("new")) == (None, upgrade.PREDATES)
        assert all(one["results"].pop("new") is None for one in record["verifications"])
    assert found == expected


def test_a_repeated_run_adds_a_later_circuit_score_from_the_stored_errors(study):
    first = truepatch.run("attribution-patching", **study)
    (path,) = Path("results/records").rglob("*.json")
    older = json.loads(path.read_text())
    del older["scores"]["circuit"]["faithfulness"], older["scores"]["circuit"]["replicates"]["faithfulness"]
    save_signed(older, path)
    assert truepatch.leaderboard(**study)[0]["circuit"]["faithfulness"] is None
    again = truepatch.run("attribution-patching", **study)
    assert (again["scores"], again["time"]) == (first["scores"], first["time"])
