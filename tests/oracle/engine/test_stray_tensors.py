import os
import subprocess
import sys
from pathlib import Path

import pytest
from tiers import first_only

STRAY = """
import pytest, torch

@pytest.mark.parametrize("slip", [
    lambda x: x + torch.ones(2), lambda x: x.double(), lambda x: x.numpy(), lambda x: torch.ones(2)[x > 0]
])
def test_raises(slip):
    x = torch.ones(2, device="pretend")
    assert (x * torch.tensor(2))[torch.tensor([0])].cpu().tolist() == [2]
    with pytest.raises((RuntimeError, TypeError)):
        slip(x)
"""


def pass_on_the_pretend_device(checkout, *arguments):
    finished = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "pretend_device", "--tb=short", *arguments],
        env=os.environ | {"PYTHONPATH": str(checkout / "tests" / "support")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert finished.returncode == 0, finished.stdout[-20_000:]


@pytest.mark.slow
def test_the_pretend_device_catches_what_a_real_one_would(checkout):
    Path("test_stray.py").write_text(STRAY)
    pass_on_the_pretend_device(checkout, "test_stray.py")


@pytest.mark.slow
@pytest.mark.parametrize("cases", first_only("not golden_claim", "golden_claim"), ids=["verbs", "methods"])
def test_no_verb_or_method_leaves_a_tensor_behind_or_needs_float64(checkout, cases):
    pass_on_the_pretend_device(
        checkout, "-m", "gpu", "-k", cases, Path(__file__).with_name("test_devices.py")
    )
