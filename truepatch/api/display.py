"""What verbs return: plain JSON that has a short repr, and shows as tables and figures in a notebook."""

import base64
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from truepatch.base.errors import printable
from truepatch.compare.means import rows_of
from truepatch.compare.naming import record_title, title_of
from truepatch.compare.tables import benchmark, verdict
from truepatch.compare.tables.cells import Table, plain_table, with_margin
from truepatch.compare.tables.formats import as_html, html_text
from truepatch.compare.tables.scores import View
from truepatch.compare.tables.tasks import row_tables, versus_lines
from truepatch.records.scores import CIRCUIT_SCORES, VERIFIED_SCORES
from truepatch.records.validation import as_record

MOST_ROWS = 12


def html_table(rows: Sequence[Mapping[str, Any]], most: int = MOST_ROWS) -> str:
    return as_html(plain_table(rows, _short), most) if rows else ""


def html_image(content: bytes) -> str:
    """Show a PNG or an SVG."""
    kind = "png" if content.startswith(b"\x89PNG") else "svg+xml"
    return f'<img alt="figure" src="data:image/{kind};base64,{base64.b64encode(content).decode()}">'


def _short(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:z.4g}"
    return value if isinstance(value, str) else reprlib.repr(value)


def largest(values: Mapping[str, float]) -> list[tuple[str, float]]:
    return sorted(values.items(), key=lambda item: -abs(item[1]))


class Result(dict[str, Any]):
    """A verb's result, which `print`, pickle and YAML see as a plain dict."""

    def __repr__(self) -> str:
        return f"<{self._summary()}>"

    def __str__(self) -> str:
        return str(dict(self))

    def __reduce__(self) -> Any:
        return dict, (dict(self),)

    def _repr_html_(self) -> str:
        return f"<p><b>{html_text(self._summary())}</b></p>{''.join(self._parts())}"

    def _summary(self) -> str:
        return f"dict of {', '.join(self)}"

    def _parts(self) -> Iterator[str]:
        yield html_table([{"key": key, "value": value} for key, value in self.items()], len(self))


class Results(list[Any]):
    """A verb's results, which `print`, pickle and YAML see as a plain list."""

    def __repr__(self) -> str:
        return f"<{len(self):,} results: {reprlib.repr(self[:2])[1:-1]}{', …' if len(self) > 2 else ''}>"

    def __str__(self) -> str:
        return str([dict(item) if isinstance(item, Result) else item for item in self])

    def __reduce__(self) -> Any:
        return list, (list(self),)

    def _repr_html_(self) -> str:
        if not all(isinstance(item, Result) for item in self):
            return html_table(self, 100)
        return "".join(item._repr_html_() for item in self[:MOST_ROWS]) + html_table(
            [{"others": repr(item)} for item in self[MOST_ROWS:]], 100
        )


class Leaderboard(Results):
    def __init__(self, rows: Iterable[Any], tables: Callable[[], Sequence[Table]]) -> None:
        super().__init__(rows)
        self._tables = tables

    def __repr__(self) -> str:
        where = {row.get("benchmark") or row["oracle"] for row in self}
        of = self[0]["benchmark"] if self and "benchmark" in self[0] else f"{len(where)} oracles"
        return f"<leaderboard of {len(self):,} rows on {of}>"

    def _repr_html_(self) -> str:
        tables = self._tables()
        hidden = len(tables) - MOST_ROWS
        more = f"<p>and {hidden} more tables; choose a task</p>" if hidden > 0 else ""
        return "".join(as_html(table, 100) for table in tables[:MOST_ROWS]) + more


class RunResult(Result):
    """A record, or what a run with no oracle gives."""

    def _summary(self) -> str:
        return run_summary(self)

    def _parts(self) -> Iterator[str]:
        if self["oracle"]:
            (table,) = row_tables(rows_of([as_record(self, Path())]), View("terminal"))
            yield as_html(table, MOST_ROWS)
        scores = self["claims"][0]["scores"] if self["claims"] else None
        if isinstance(scores, list):
            scores = dict(zip(self["oracle"]["sites"], scores, strict=True))
        if isinstance(scores, dict):
            yield html_table([{"site": site, "score": score} for site, score in largest(scores)])


def run_summary(result: Mapping[str, Any]) -> str:
    heading = f"{printable(result['method']['name'])} on {record_title(result)}"
    if not (scores := result["scores"]):
        return f"{heading}: {result['status']}, {printable(result['reason'])}"
    return f"{heading}: {circuit_summary(scores['circuit']) if scores['circuit'] else 'no circuit scores'}"


def circuit_summary(circuit: Mapping[str, Any]) -> str:
    """Return the circuit scores that it has, as one phrase."""
    found = {score.heading: score.of(circuit) for score in CIRCUIT_SCORES}
    found["its set's worst case"] = circuit["set"] and circuit["set"]["worst"]
    is_predicted = circuit["source"] == "predicted"
    text = ", ".join(f"{label} {with_margin(value, is_predicted)}" for label, value in found.items() if value)
    if circuit["helpers_from"] == "integrated-gradients":
        return f"{text} (with no oracle, integrated gradients chose the sites that are let in)"
    return text


class EvaluationResult(Result):
    def _summary(self) -> str:
        return printable(benchmark.evaluation_summary(self))

    def _parts(self) -> Iterator[str]:
        yield html_table(benchmark.cell_lines(self))
        yield html_table(benchmark.rival_lines(self))
        if self["cells"]:
            text = " ".join(benchmark.evaluation_notes(self)) if self["score"] else self["reason"]
            yield f"<p>{html_text(text)}</p>"
        for path in map(Path, self["files"]):
            if path.name == "cost.png" and path.is_file():
                yield html_image(path.read_bytes())


class VerifyResult(Result):
    def _summary(self) -> str:
        return (
            f"{printable(self['record']['method'])} on {title_of(self['record'])}: {self['named']} sites, "
            f"sufficiency {with_margin(self['results']['sufficiency'])} on {self['pairs']} pairs"
        )

    def _parts(self) -> Iterator[str]:
        if "knockout" in self:
            yield html_table(verdict.question_lines(self))
            yield from (f"<p>{html_text(note)}</p>" for note in verdict.verdict_notes(self))
            return
        found = [(score.name.replace("_", " "), self["results"][score.name]) for score in VERIFIED_SCORES]
        yield html_table([{name: with_margin(value) for name, value in found if value}])
        drops = self["drops"].items()
        yield html_table([{"left out": site, "drop": with_margin(drop)} for site, drop in drops], len(drops))


class VersusResult(Result):
    def _summary(self) -> str:
        names, mean = printable(f"{self['method']} less {self['baseline']}"), versus_lines(self)[-1]
        test = "not tested" if self["mean"]["predicted"] else f"p {mean['p (Holm)']} after Holm's correction"
        return f"{names}: {mean['difference']} in {self['score']}, {test}"

    def _parts(self) -> Iterator[str]:
        yield html_table(versus_lines(self), 100)


class CheckResult(Result):
    def _summary(self) -> str:
        return f"{title_of(self)}: accuracy {self['accuracy']:.0%}, gap {self['gap']:.2f}"

    def _parts(self) -> Iterator[str]:
        yield html_table(
            [
                {f"{key} tokens": "|".join(pair[f"{key}_tokens"]) for key in ("clean", "corrupt")}
                | {run: pair[run] for run in ("clean", "corrupt")}
                for pair in self["pairs"]
            ]
        )


class PathResult(Result):
    def _summary(self) -> str:
        return f"{title_of(self)}: {len(self['effects'])} senders into {', '.join(self['receivers'])}"

    def _parts(self) -> Iterator[str]:
        yield html_table([{"sender": site, "effect": effect} for site, effect in largest(self["effects"])])


class FileResult(Result):
    def _summary(self) -> str:
        return printable(self["path"])

    def _parts(self) -> Iterator[str]:
        if (path := Path(self["path"])).suffix in (".png", ".svg") and path.is_file():
            yield html_image(path.read_bytes())


for _dumper in (yaml.SafeDumper, yaml.Dumper):
    _dumper.add_multi_representer(Result, lambda dumper, result: dumper.represent_dict(result))
    _dumper.add_multi_representer(Results, lambda dumper, results: dumper.represent_list(results))
