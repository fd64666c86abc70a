"""The tutorial runs on the real GPT-2, and finds what its text says."""

import json
import re

import nbformat
import pytest
from nbclient import NotebookClient

REPORT = """
import json
found = dict(heads=heads, late=late, positions=positions, patterns=patterns, verification=verification)
print(json.dumps(found | {"neurons": len(neurons["effects"]), "screen": neurons["screen"]}))
"""


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_tutorial_finds_the_known_induction_circuit(checkout):
    notebook = nbformat.read(checkout / "docs/guides/induction.ipynb", as_version=4)
    (neurons,) = (cell for cell in notebook.cells if "tolerance=3e-3" in cell.source)
    neurons.source = neurons.source.replace("3e-3", "1e-2")  # which saves two minutes
    notebook.cells.append(nbformat.v4.new_code_cell(REPORT))
    NotebookClient(notebook).execute()
    *cells, last = notebook.cells
    found = json.loads("".join(output.text for output in last.outputs))

    # GPT-2's previous-token head and induction heads, from Wang et al. 2022.
    assert {"a4.h11", "a5.h5", "a6.h9"} <= set(found["heads"])
    assert {"a5.h5", "a6.h9"} <= set(found["late"])
    places = {key: value for key, value in found["positions"]["effects"].items() if key.startswith("a4.h11")}
    assert set(sorted(places, key=places.get)[-2:]) == {"a4.h11@3", "a4.h11@6"}
    parts = found["patterns"]["effects"]
    for head in found["late"]:
        looks, carries = (
            [abs(parts[f"{head}<{part}>"]) for part in two] for two in (("k", "pattern"), ("q", "v"))
        )
        assert min(looks) > 3 * max(carries)
    assert found["neurons"] == 36_864
    assert found["screen"]["audit_error"] < 1e-2
    assert found["verification"]["results"]["sufficiency"]["value"] > 0.7

    shown = [
        out.data for cell in cells for out in cell.get("outputs", ()) if out.output_type == "execute_result"
    ]
    assert len(shown) == 9
    assert all(
        len(data["text/plain"]) < 200 and re.search("<table>|<img ", data["text/html"]) for data in shown
    )
    assert "<img " in shown[-1]["text/html"]
