"""The checks on the instrument: gradients, the noise ceiling, and F and S against verified circuits."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr

import truepatch
from truepatch.compare.audit import Estimates, correlations
from truepatch.oracle.scoring.agreement import CHECKS, run_checks
from truepatch.oracle.store import COMMITTED
from truepatch.repro.maintenance.result_tables.rows import committed_entries


def test_a_site_disagrees_if_it_is_off_in_size_and_in_proportion():
    exact, estimate = np.array([1, 1, 0.01, 0.01]), np.array([0.6, 0.4, 0.025, -0.02])
    summary = Estimates("t", "abcd", exact, {"first_order": estimate}).summary("first_order")
    assert [own["site"] for own in summary["disagreements"]] == ["b", "d"]
    assert summary["error"] == pytest.approx(1.045 / 2.02)


@pytest.mark.slow
def test_the_audit_finds_the_first_order_miss_of_mlp_0(cli):
    result = cli("audit", "--json", task="ioi").json
    by_track = {own["track"]: own for own in result["gradients"]}
    assert by_track["nodes"]["first_order"]["disagreements"][0]["site"] == "m0"
    assert by_track["edges"]["first_order"]["disagreements"][0]["site"] == "input->m0"
    assert [Path(path).read_bytes()[:4] for path in result["figures"]] == [b"\x89PNG"] * 5
    assert "(m0 0.91 → -0.05)" in cli("audit", task="ioi").out  # and its figures are the same bytes again


def test_every_committed_oracle_has_a_noise_ceiling_and_its_gradient_estimates():
    rows = [entry.row for entry in committed_entries()]
    assert len({row["oracle"] for row in rows if row["noise_ceiling"]}) == len(
        [*COMMITTED.glob("*/*/*/manifest.json")]
    )

    def oracles(*names):
        return {row["oracle"] for row in rows if row["method"] in names}

    every = {row["oracle"] for row in rows}
    assert oracles("attribution-patching", "edge-attribution-patching") == every
    assert oracles("integrated-gradients", "eap-ig-activations") == every


def test_the_noise_ceiling_is_the_f_of_the_held_out_effects(ioi_oracle, cli):
    record = truepatch.score(ioi_oracle.heldout.effects(), "ioi", measure=False)
    ceiling, own = record["oracle"]["noise_ceiling"], record["scores"]["faithfulness"]
    assert [ceiling["value"], *ceiling["ci"]] == pytest.approx([own["value"], *own["ci"]], abs=1e-4)
    assert f"ceiling of site F {own['value']:.2f}" in cli("leaderboard", task="ioi").out


def test_correlations_are_spearmans_within_each_oracle():
    rng = np.random.default_rng(0)
    f, s, cmd, alone = rng.random((4, 12))
    sizes = np.array([7] * 8 + [1, 2, 30, 40])

    def rows(oracle, scale):
        heading = {"model": "m", "task": "t", "task_kind": "file", "track": "nodes", "benchmark_version": 1}
        return [
            heading
            | {
                "oracle": oracle,
                "tolerance": None,
                "named": sizes[i],
                "faithfulness": {"value": scale * f[i]},
                "sufficiency": {"value": s[i]},
            }
            | {"verified": {"cmd": {"value": scale * cmd[i]}, "sufficiency": {"value": alone[i]}}}
            for i in range(12)
        ]

    first, _, both = correlations(rows("a", 1) + rows("b", 100))
    assert first["every_size"]["f_cmd"] == pytest.approx(spearmanr(f, cmd).statistic)
    assert first["every_size"]["size_alone"] == pytest.approx(spearmanr(sizes, alone).statistic)
    assert first["equal_size"]["s_alone"] == pytest.approx(spearmanr(s[:8], alone[:8]).statistic)
    assert first["equal_size"]["size_alone"] is None
    assert both["every_size"] == pytest.approx(first["every_size"] | {"circuits": 24})  # scale does not count


def test_the_checks_count_named_sites_against_the_true_set():
    effects, named = np.array([0.5, -0.3, 0.15, 0.045, 0.005]), np.array([1, 0, 1, 1, 1], dtype=bool)
    assert run_checks(CHECKS, named, effects) == pytest.approx(
        {
            "oracle_iou": 2 / 5,
            "oracle_precision": 2 / 4,
            "oracle_recall": 2 / 3,
            "oracle_false": 2,
            "oracle_missed": 1,
            "oracle_no_effect": 1 / 4,
        }
    )
    assert run_checks(["no_effect"], named & False, effects) == {"oracle_no_effect": None}
    with pytest.raises(truepatch.TruepatchError, match="no check 'f1'"):
        truepatch.method(checks="f1")(lambda subject: None)
