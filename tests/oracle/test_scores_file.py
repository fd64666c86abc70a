import json
from pathlib import Path

import pytest

from truepatch import TruepatchError
from truepatch.oracle.claims.claim import check_claim
from truepatch.oracle.claims.scores_file import read_claim
from truepatch.records.tracks import NODES

SITES = ["a0.h0", "a0.h1", "m0"]
SCORES = [0.5, -0.25, 0.001]
CSV = "site,score\na0.h0,0.5\na0.h1,-0.25\nm0,1e-3\n"
JSON = json.dumps(dict(zip(SITES, SCORES, strict=True)))


def read(content, name="scores.txt"):
    path = Path(name)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return check_claim(read_claim(path), SITES, NODES)


@pytest.mark.parametrize(
    "content",
    [
        JSON,
        JSON.encode("utf-16"),
        json.dumps(SCORES),
        json.dumps({"model": {"name": "gpt2"}, "sites": SITES[::-1], "scores": SCORES[::-1]}),
        json.dumps({"scores": json.loads(JSON), "note": "mine"}),
        '{"MLP0": "0.001", "L0H1": -0.25, "0.0": 0.5}',
        json.dumps([{"Site": site, "score": own, "rank": 1} for site, own in json.loads(JSON).items()][::-1]),
        CSV,
        CSV.encode("utf-8-sig"),
        CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        CSV.replace(",", "\t").encode("utf-16"),
        CSV.removeprefix("site,score\n"),
        "Résultats;\n;\n Site ; SCORE \na0.h0;0,5\n\na0.h1;−0,25\nm0;1,00E-03\n",
        'Résultats\nsite,score\na0.h0,"0,5"\na0.h1,"-0,25"\nm0,"0,001"\n'.encode("cp1252"),
        ",score,site,note\n0,0.5,a0.h0,x\n1,-0.25,a0.h1,\n2,0.001,m0,y\n",
    ],
)
def test_files_as_people_save_them_give_the_same_scores(content):
    assert read(content).scores.tolist() == SCORES


@pytest.mark.parametrize("content", ['["m0", "L0H0"]', '{"circuit": ["a0.h0", "m0"]}'])
def test_a_list_of_names_is_a_circuit(content):
    claim = read(content)
    assert (claim.scores, claim.circuit.tolist()) == (None, [True, False, True])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JSON.replace("m0", "m7"), "m7: not among the model's 3 sites"),
        ('{"m0": 1}', "no score for 2 of .*: a0.h0, a0.h1"),
        (JSON.replace("0.5", "NaN"), "a0.h0 is NaN or infinite"),
        (JSON.replace("0.5", "1e999"), "a0.h0 is NaN or infinite"),
        (JSON.replace("0.5", "9" * 400), "not numbers"),
        (JSON.replace("0.5", "null"), "a0.h0 is not a number"),
        (JSON.replace("0.5", "true"), "a0.h0 is not a number"),
        (JSON.replace("a0.h1", "a0.h0"), "a0.h0 given twice"),
        (JSON.replace("a0.h1", "L0H0"), "a0.h0 is scored twice"),
        (json.dumps({"sites": SITES[:2], "scores": SCORES}), '"sites" and "scores" do not match'),
        ("site,effect,value\na0.h0,1,2\n", "no columns of sites and scores"),
        ("[[1, 2], [3, 4]]", r"shape \(2, 2\)"),
        ('{"a0.h0": 1,\n}', "line 2: not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        (CSV.replace("0.5", "nan"), "a0.h0 is NaN"),
        (CSV.replace("0.5", ""), "line 2: the score of 'a0.h0' is ''"),
        (CSV.replace("0.5", "0,5"), "line 2: more cells"),
        (CSV + "m0,2\n", "line 5: m0 was already scored on line 4"),
        ("site;score\na0.h0;1,234\na0.h1;2\nm0;3\n", "line 2: .* decimals or thousands"),
        ("site;score\na0.h0;0,5\na0.h1;0.25\nm0;3\n", "line 2: .* decimals or thousands"),
        ("site,first,second\na0.h0,1,2\n", "no columns of sites and scores"),
        ("", "no columns of sites and scores"),
        (b"\x93NUMPY\x01\x00", "not a text file"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_bad_scores_get_a_message_that_names_them(content, message):
    with pytest.raises(TruepatchError, match=message):
        read(content)


def test_a_file_past_the_limit_is_refused():
    with Path("big.json").open("wb") as stream:
        stream.truncate(65 * 2**20)
    with pytest.raises(TruepatchError, match="limit of 64 MiB"):
        read_claim(Path("big.json"))
