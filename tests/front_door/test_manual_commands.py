"""The manual's examples run, as they stand today and as they stood at each release.

One that needs a model gets a tiny one, with its task and sites. Of the make targets, only `make demo` is run.
"""

import ast
import csv
import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import manuals
import pandas
import pytest
import tiny

import truepatch
from truepatch.cli.command import app
from truepatch.methods.harness.discovery import find_method
from truepatch.repro.maintenance.api_reference import parameters_of, public_api
from truepatch.repro.suites.suite_file import read_suites

HEAD = r"\b(a?)(\d+)\.(h?)(\d+)"
NEEDS_A_MODEL = {"run", "check", "patch", "path-patch"}
RUN_ELSEWHERE = {
    "truepatch repro check",  # by test_check.py
    "truepatch repro suite mine.toml",  # by test_suite.py
    "truepatch submit mine.py",  # by test_submissions.py
    "truepatch repro review records/submissions/both-ends",
}
CALLED_ELSEWHERE = (
    r"truepatch\.(repro\.|submit|evaluate|plant|robustness|coordinate_swaps|analyze|Skip)"
    r"|@[\w.]*method|subject\.|model=(bridge|\()|transformers|probability_difference|greater-than"
)
"""The examples that need a real model, a cluster or their own surroundings. Each has a test of its own."""
CHANGED_DEFAULTS = {("score", "measure"), ("pairs", "task")}
"""CHANGELOG.md gives an upgrade step for the first, and the second had none."""


@pytest.fixture
def pages():
    return [*manuals.todays_pages(), *manuals.released_pages()]


@pytest.fixture
def users_files(gym):
    Path("scores.json").write_text(str(list(range(156))))
    pairs = [pair for pair in tiny.random_pairs(40) if is_known_to_the_gym(pair)][:16]
    tiny.write_pairs(Path("pairs.jsonl"), pairs)
    with Path("pairs.csv").open("w", newline="") as stream:
        columns = ("clean", "corrupt", "answer", "distractor")
        csv.writer(stream).writerows([columns, *([getattr(pair, key) for key in columns] for pair in pairs)])


def is_known_to_the_gym(pair):
    return not set(f"{pair.clean} {pair.corrupt} {pair.answer} {pair.distractor}".split()) & {
        *tiny.WORDS[-2:]
    }


def stand_ins(line):
    """The tiny model has 3 layers of 4 heads."""
    if "planted-1" in line:
        return line
    if "pairs.csv" not in line:
        line = re.sub(r"--task \S+", "--task agr_gender --templates gym.json", line)
    line = without_model(line).replace("r4.S2", "r1.subject").replace("mix0", "m0")
    return re.sub(HEAD, small_head, line) + " --model tiny"


def without_model(line):
    return re.sub(r" --model \S+", "", line)


def small_head(head):
    return f"{head[1]}{1 + (int(head[2]) > 8)}.{head[3]}{int(head[4]) % 4}"


@pytest.mark.slow
def test_every_block_of_commands_runs(checkout, pages, users_files, cli, monkeypatch):
    few = [find_method(name) for name in ("random", "attribution-patching", "viper")]
    monkeypatch.setattr("truepatch.api.run.built_in_methods", lambda _: few)  # test_contract.py runs them all
    demo = re.findall(r"\$\(BIN\)/(truepatch .*)", (checkout / "Makefile").read_text())
    ran = set()
    for page in pages:
        for method in re.findall(r"```python\n([^`]*?@method.*?)```", page, flags=re.DOTALL):
            Path("mine.py").write_text(method)
        for line in "".join(manuals.blocks(page, "sh")).splitlines():
            written = line.split(" #")[0].strip()
            for command in {"make demo": demo}.get(written, [written]):
                is_elsewhere = command.startswith(("make ", "truepatch evaluate ", "truepatch analyze "))
                if not is_elsewhere and without_model(command) not in ran | RUN_ELSEWHERE:
                    run(command, checkout, cli)
                    ran.add(without_model(command))
    assert len(ran) > 25


def run(command, checkout, cli):
    program, verb, *_ = command.split()
    if program == "python":
        arguments = shlex.split(stand_ins(command))[2:]
        script = verb if verb == "mine.py" else checkout / verb
        subprocess.run([sys.executable, script, *arguments], check=True, capture_output=True)
        return
    arguments = shlex.split(stand_ins(command) if verb in NEEDS_A_MODEL else command)[1:]
    if verb == "verify" and "--task" not in arguments:
        (record,) = Path().glob(arguments[1].replace("gpt2/ioi", "*/*"))
        arguments = [verb, record, "--model=tiny"]
    arguments = [{"both-ends": "relevance-patching"}.get(argument, argument) for argument in arguments]
    if arguments[1:] == ["--out", "paper"]:
        arguments.append("--task=capital")  # test_paper.py makes the whole
    finished = cli(*arguments)
    assert (program, finished.code) == ("truepatch", 0), f"{command}: {finished.err}"


class StandIn:
    """`truepatch`, with the tiny model and its task for the verbs that would load a real one."""

    def __getattr__(self, name):
        verb = getattr(truepatch, name)
        if name not in ("run", "check", "oracle", "patch", "path_patch", "verify"):
            return verb

        def call(*arguments, **options):
            given = inspect.signature(public_api()[name]).bind(*arguments, **options).arguments
            if not given.get("task", ".csv").endswith((".csv", ".jsonl")):
                given |= {"task": "agr_gender", "templates": "gym.json"}
            for key in given.keys() & {"sites", "receivers"}:
                given[key] = ast.literal_eval(re.sub(HEAD, small_head, repr(given[key])))
            return verb(**given | {"model": "tiny"})

        return call


@pytest.mark.slow
def test_every_example_in_python_runs(pages, users_files):
    examples = dict.fromkeys(block for page in pages for block in manuals.blocks(page, "python"))
    runnable = [block for block in examples if not re.search(CALLED_ELSEWHERE, block)]
    assert len(runnable) > 20
    for block in runnable:
        names = {"truepatch": StandIn(), "pandas": pandas, "__name__": "example"}
        exec(block.replace("import truepatch\n", ""), names)


def test_every_suite_file_is_read(pages):
    Path("mine.py").write_text(manuals.blocks(pages[0], "python")[0])
    suites = {block for page in pages for block in manuals.blocks(page, "toml")}
    assert len(suites) > 1
    for text in suites:
        Path("suite.toml").write_text(text)
        assert all(read_suites(Path("suite.toml")).values())


def test_every_documented_argument_keeps_its_place_and_its_default():
    documented = re.findall(manuals.SIGNATURE, "\n".join(manuals.released_pages()), re.MULTILINE)
    assert len(documented) > 30
    for called, arguments in documented:
        name = called.removeprefix("truepatch.").replace("subject.", "Subject.")
        exec(f"def released{arguments}: ...", made := {})
        today = {parameter.name: parameter for parameter in parameters_of(name, public_api()[name])}
        for place, (key, then) in enumerate(inspect.signature(made["released"]).parameters.items()):
            assert then.kind == then.KEYWORD_ONLY or ([*today][place], today[key].kind) == (key, then.kind), (
                name
            )
            is_new_each_time = repr(today[key].default) == "<factory>"
            assert today[key].default == then.default or is_new_each_time or (name, key) in CHANGED_DEFAULTS


def test_commands_in_running_text_exist_and_take_their_flags(pages):
    mentioned = {text for page in pages for text in re.findall(manuals.MENTION, page)}
    assert len(mentioned) > 20
    for text in mentioned:
        command, words = app, text.split()
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {flag for parameter in command.params for flag in parameter.opts + parameter.secondary_opts}
        assert {word for word in words if word.startswith("--")} <= flags, text
