"""Every command of the manual runs. One that needs a model gets a tiny one, with its task and sites.

Of the make targets, only `make demo` is run.
"""

import csv
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import typer

from truepatch.cli.command import app
from truepatch.methods.harness.discovery import find_method

NEEDS_A_MODEL = {"run", "check", "patch", "path-patch"}
RUN_ELSEWHERE = {
    "truepatch repro check",  # by test_check.py
    "truepatch repro suite mine.toml",  # by test_suite.py
    "truepatch submit mine.py",  # by test_submissions.py
    "truepatch repro review records/submissions/both-ends",
}


@pytest.fixture
def pages(checkout):
    return [path.read_text() for path in (checkout / "README.md", *sorted(checkout.glob("docs/**/*.md")))]


def stand_ins(line):
    """The tiny model has 3 layers of 4 heads."""
    if "pairs.csv" not in line:
        line = re.sub(r"--task \S+", "--task agr_gender --templates gym.json", line)
    line = without_model(line).replace("r4.S2", "r1.subject")
    return re.sub(r"\b(a?)(\d+)\.(h?)(\d+)", small_head, line) + " --model tiny"


def without_model(line):
    return re.sub(r" --model \S+", "", line)


def small_head(head):
    return f"{head[1]}{1 + (int(head[2]) > 8)}.{head[3]}{int(head[4]) % 4}"


@pytest.mark.slow
def test_every_block_of_commands_runs(checkout, pages, gym, cli, monkeypatch):
    few = [find_method(name) for name in ("random", "attribution-patching", "viper")]
    monkeypatch.setattr("truepatch.api.run.built_in_methods", lambda _: few)  # test_contract.py runs them all
    Path("scores.json").write_text(str(list(range(156))))
    with Path("pairs.csv").open("w", newline="") as stream:
        rows = [(pair.clean, pair.corrupt, pair.answer, pair.distractor) for pair in tiny.random_pairs(40)]
        known = [row for row in rows if not set(" ".join(row).split()) & set(tiny.WORDS[-2:])]
        csv.writer(stream).writerows([("clean", "corrupt", "answer", "distractor"), *known[:16]])
    demo = re.findall(r"\$\(BIN\)/(truepatch .*)", (checkout / "Makefile").read_text())
    ran = set()
    for page in pages:
        for method in re.findall(r"```python\n([^`]*?@method.*?)```", page, flags=re.DOTALL):
            Path("mine.py").write_text(method)
        for line in "".join(re.findall(r"```sh\n(.*?)```", page, flags=re.DOTALL)).splitlines():
            written = line.split(" #")[0].strip()
            for command in {"make demo": demo}.get(written, [written]):
                if not command.startswith("make ") and without_model(command) not in ran | RUN_ELSEWHERE:
                    run(command, checkout, cli)
                    ran.add(without_model(command))
    assert len(ran) > 25


def run(command, checkout, cli):
    program, verb, *_ = command.split()
    if program == "python":
        arguments = shlex.split(stand_ins(command))[2:]
        subprocess.run([sys.executable, checkout / verb, *arguments], check=True, capture_output=True)
        return
    arguments = shlex.split(stand_ins(command) if verb in NEEDS_A_MODEL else command)[1:]
    if verb == "verify":
        (record,) = Path().glob(arguments[1].replace("gpt2/ioi", "*/*"))
        arguments = [verb, record, "--model=tiny"]
    arguments = [{"both-ends": "relevance-patching"}.get(argument, argument) for argument in arguments]
    if arguments[1:] == ["--out", "paper"]:
        arguments.append("--task=capital")  # test_paper.py makes the whole
    finished = cli(*arguments)
    assert (program, finished.code) == ("truepatch", 0), f"{command}: {finished.err}"


def test_commands_in_running_text_exist_and_take_their_flags(pages):
    mentioned = {text for page in pages for text in re.findall(r"`truepatch ([a-z][^`]*)`", page)}
    assert len(mentioned) > 20
    for text in mentioned:
        command, words = typer.main.get_command(app), text.split()
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= flags, text
