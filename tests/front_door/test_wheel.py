import os
import shutil
import subprocess
import sys
import zipfile

import pytest

PACKAGES = ("truepatch", "tasks", "oracle", "methods", "records", "compare", "repro")


@pytest.mark.slow
def test_the_wheel_is_whole_and_works_without_the_checkout(checkout, tmp_path, study):
    source = tmp_path / "source"
    for name in PACKAGES:  # without the symlinks, as on a system that has none
        shutil.copytree(
            checkout / name,
            source / name,
            ignore=shutil.ignore_patterns("__pycache__", "submissions", *PACKAGES),
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(checkout / name, source)
    expected = {
        path.relative_to(source if name != "truepatch" else source / name).as_posix()
        for name in PACKAGES
        for path in (source / name).rglob("*")
        if path.is_file() and "maintenance" not in path.parts
    }
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    (wheel,) = source.glob("dist/*.whl")
    assert wheel.stat().st_size < 95e6  # PyPI takes up to 100 MB
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info" not in name} == {
            f"truepatch/{n}" for n in expected
        }
        archive.extractall(tmp_path / "site")

    script = (
        "import truepatch, truepatch.oracle.store as store; print(store.COMMITTED);"
        "truepatch.run('attribution-patching', 'pairs.jsonl', model='tiny');"
        "print(truepatch.score(truepatch.Claim(circuit=['m0']), 'ioi', measure=False)"
        "['scores']['minimality']['value'])"
    )
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    data, minimality = subprocess.check_output(
        [sys.executable, "-c", script], env=environment, text=True
    ).splitlines()
    assert data == str(tmp_path / "site/truepatch/oracle/data")
    assert float(minimality) == pytest.approx(1)
