"""A reviewer's questions, on a planted model whose formula gives the answers."""

import json
from pathlib import Path

import manuals
import numpy as np
import pytest

import truepatch
from truepatch.oracle.core.models import PLANTED
from truepatch.oracle.planted.key import find_key

WHERE = {"task": "planted", "model": "planted-1"}
QUICK = {**WHERE, "controls": 0, "pairs": 8}
KEY = find_key(PLANTED["planted-1"])
SITES, STRENGTHS = KEY["sites"], KEY["strengths"]
WHOLE = [name for names in SITES.values() for name in names]


def values(verification):
    return {key: found["value"] for key, found in verification["results"].items() if found}


def test_the_key_passes_every_question_and_random_circuits_do_not():
    found = truepatch.verify(SITES, **WHERE, pairs=8)
    keys = ("sufficiency", "comprehensiveness", "worst", "completeness", "minimality")
    assert [values(found)[key] for key in keys] == pytest.approx([1] * 5, abs=0.08)
    assert (found["not_needed"], found["knockout"]["taking_over"], found["groups"]) == ([], {}, SITES)
    for key in ("sufficiency", "worst", "completeness", "minimality"):
        random = found["results"][key]["random"]
        assert random["ci"][0] <= random["value"] < 0.8


def test_a_circuit_without_the_backup_is_sufficient_but_not_complete_and_the_backup_is_named(cli):
    first, backup = SITES["backup"]
    sites = [first, *SITES["direct"], *SITES["saturated"]]
    found = truepatch.verify(sites, **QUICK)
    share = sum(STRENGTHS[name] for name in ("backup", "direct", "saturated"))
    assert values(found)["sufficiency"] == pytest.approx(share, abs=0.06)
    found = truepatch.verify([name for name in WHOLE if name != backup], **QUICK, searches=4)
    assert values(found)["sufficiency"] == pytest.approx(1, abs=0.06)
    assert values(found)["completeness"] == pytest.approx(1 - STRENGTHS["backup"], abs=0.06)
    assert first in found["knockout"]["sites"]
    effects = found["knockout"]["taking_over"][backup]
    assert [effects[key]["value"] for key in ("before", "after")] == pytest.approx(
        [0, STRENGTHS["backup"]], abs=0.05
    )


def test_errors_that_cancel_pass_alone_and_fail_the_worst_case():
    left_out = [*SITES["negative"], *SITES["direct"]]
    found = values(truepatch.verify([name for name in WHOLE if name not in left_out], **QUICK))
    assert found["sufficiency"] == pytest.approx(1 + STRENGTHS["negative"] - STRENGTHS["direct"], abs=0.06)
    assert found["worst"] == pytest.approx(1 - max(STRENGTHS["negative"], STRENGTHS["direct"]), abs=0.06)


def test_decoys_are_not_needed_and_the_screen_says_so(cli):
    sites = [*SITES["direct"], *KEY["decoys"][:3]]
    finished = cli("verify", ",".join(sites), **QUICK | {"controls": 1})
    found = cli("verify", ",".join(sites), "--json", **QUICK).json
    assert (found["not_needed"], values(found)["minimality"]) == (sites[1:], 0.25)
    assert f"Not needed in any context tried: {', '.join(sites[1:])}." in finished.out
    lines = finished.out.splitlines()
    assert (len(lines) <= 16, max(map(len, lines)) <= 100, Path("results").exists()) == (True, True, False)


def test_every_place_together_is_everywhere_and_a_function_is_its_named_metric():
    placed = [f"{name}@{place}" for name in SITES["chain"] for place in ("cue", "adverb", "end")]
    options = QUICK | {"searches": 1}
    plain, by_place = (values(truepatch.verify(sites, **options)) for sites in (SITES["chain"], placed))
    assert by_place["sufficiency"] == pytest.approx(plain["sufficiency"], abs=1e-4)
    assert by_place["comprehensiveness"] == pytest.approx(plain["comprehensiveness"], abs=1e-4)

    def probability(logits, pair):
        return logits.softmax(-1)[pair.answer_id]

    named = values(truepatch.verify(placed[:4], **options, metric="probability"))
    assert values(truepatch.verify(placed[:4], **options, metric=probability)) == pytest.approx(
        named, abs=1e-4
    )
    whole, logs = (
        values(truepatch.verify(SITES["chain"], **options, metric=one))
        for one in ("whole-answer", "log-probability")
    )
    assert whole["sufficiency"] == pytest.approx(logs["sufficiency"], abs=0.05)

    with_numpy = truepatch.verify(
        placed[:4], **options, metric=lambda x, pair: np.exp(x.log_softmax(-1).numpy())[pair.answer_id]
    )
    assert with_numpy["results"]["worst"] is None
    assert values(with_numpy)["sufficiency"] == pytest.approx(named["sufficiency"], abs=1e-4)


@pytest.mark.parametrize("options", [{"metric": "kl"}, {"ablation": "mean"}, {"ablation": "resample"}])
def test_the_whole_model_is_sufficient_under_any_option(options):
    nodes = [
        name for layer in range(4) for name in (*(f"a{layer}.h{head}" for head in range(8)), f"m{layer}")
    ]
    found = truepatch.verify(nodes, **QUICK, **options, searches=1)
    assert [values(found)[key] for key in ("sufficiency", "worst", "completeness")] == pytest.approx(
        [1] * 3, abs=1e-3
    )
    json.dumps(found, allow_nan=False)


def test_with_a_task_a_record_stands_for_its_named_sites():
    record = truepatch.score(SITES["chain"], **WHERE)
    assert truepatch.verify(record, task="planted", controls=0, pairs=8) == truepatch.verify(
        sorted(SITES["chain"]), **QUICK
    )


def test_a_path_at_a_place_is_that_edge_patched_there():
    (sender, receiver), where = SITES["cancelling"], {**WHERE, "base": "clean"}
    for place in ("cue", "end"):
        edges = [f"{sender}->{receiver}<{port}>@{place}" for port in "qkv"]
        expected = truepatch.patch(**WHERE, sites=edges, track="edges", direction="noising")["joint"]
        for senders, receivers in ((f"{sender}@{place}", receiver), (sender, f"{receiver}@{place}")):
            assert truepatch.path_patch(**where, senders=senders, receivers=receivers)[
                "joint"
            ] == pytest.approx(expected, abs=0.01)
    with pytest.raises(truepatch.TruepatchError, match="give both the same"):
        truepatch.path_patch(**where, senders=f"{sender}@cue", receivers=f"{receiver}@end")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m0@subject", "No prompt has a token at"),
        ("m0@9", "No prompt has a token at"),
        ("a1.h0<q>@end", "no place for a part of a head"),
        ("m0.n1@end", "takes no places"),
        ("m0.n1 --ablation mean", "Use --track nodes"),
        ("m0 --metric accuracy", "--metric cannot be"),
        ("m0 --group x=m1", "but not in the circuit"),
        ("m0 --searches 0", "--searches from 1"),
        ("r1.end", "no circuits to run"),
    ],
)
def test_what_cannot_be_verified_is_refused(cli, arguments, message):
    finished = cli("verify", *arguments.split(), **WHERE)
    assert (finished.code, message in finished.err) == (1, True)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_manuals_replication_of_greater_than_runs(checkout):
    exec(
        "\n".join(manuals.blocks((checkout / "docs/guides/greater-than.md").read_text(), "python")),
        made := {},
    )
    assert values(made["verification"])["sufficiency"] > 0.5
    assert Path("greater-than.svg").exists()
