"""Making a command from a verb. Its options are the verb's arguments, and their help is its docstring."""

import inspect
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args, get_origin

import typer

from truepatch.api.arguments import documented_arguments
from truepatch.base.errors import TruepatchError, printable_lines, shorten
from truepatch.base.storage import Json
from truepatch.compare.tables.cells import plain_table
from truepatch.compare.tables.terminal import as_listing

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)

Report = Callable[[Sequence[Any]], str]
"""From a verb's results to what people are shown."""
Failures = Callable[[Any], str | None]
"""From one result to the error, if any, for which the command fails once it has printed."""

AS_JSON = "Print only JSON on standard output."
_LISTS = ("sites", "senders", "receivers", "family", "columns", "method")


class _Command(typer.core.TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Of a repeated flag only the last would count."""
        for given, count in Counter(self.make_parser(ctx).parse_args(args=[*args])[2]).items():
            if count > 1 and not given.multiple and not getattr(given, "is_flag", False):
                remedy = "Give it once" + ", with commas between its values" * (given.name in _LISTS)
                raise TruepatchError(f"{given.opts[0]} is given {count} times. {remedy}.")
        return super().parse_args(ctx, args)


def command(
    verb: Callable[..., Any], *arguments: str, failure: Failures = lambda _: None, group: typer.Typer = app
) -> Callable[[Report], Report]:
    """Marks the function that prints the verb's results. `arguments` are positional, and the rest options."""

    def register(report: Report) -> Report:
        def run(as_json: bool, **given: Any) -> None:
            result = call(verb, given)
            results = result if isinstance(result, list) else [result]
            if text := json.dumps(result) if as_json else printable_lines(report(results)):
                print(text)
            if errors := dict.fromkeys(filter(None, map(failure, results))):
                raise TruepatchError("\nerror: ".join(errors))

        add_command(verb, run, arguments, group)
        return report

    return register


def add_command(
    verb: Callable[..., Any],
    run: Callable[..., None],
    arguments: Sequence[str] = (),
    group: typer.Typer = app,
) -> None:
    """`run` is called with each of the verb's arguments by name, and `as_json`."""
    texts = documented_arguments(verb)
    parameters = [
        _for_typer(parameter, texts.get(name, "").partition(" In Python")[0], name in arguments)
        for name, parameter in inspect.signature(verb).parameters.items()
    ]
    parameters.append(_parameter("as_json", bool, typer.Option(False, "--json", help=AS_JSON)))
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    vars(run)["__signature__"] = inspect.Signature(parameters)
    summary = (verb.__doc__ or "").partition("\n")[0]
    group.command(verb.__name__.replace("_", "-"), cls=_Command, help=summary)(run)


def call(verb: Callable[..., Any], given: dict[str, Any]) -> Any:
    positional: list[str] = []
    for name, parameter in inspect.signature(verb).parameters.items():
        if parameter.kind == parameter.VAR_POSITIONAL:
            positional += given.pop(name) or []
        elif parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
            positional.append(given.pop(name))
        elif _is_mapping(parameter):
            given[name] = _key_values(given[name] or [])
    return verb(*positional, **given)


def _for_typer(parameter: inspect.Parameter, text: str, is_argument: bool) -> inspect.Parameter:
    name, default = parameter.name, ... if parameter.default is parameter.empty else parameter.default
    if parameter.kind == parameter.VAR_POSITIONAL:
        return _parameter(name, list[str], typer.Argument(... if is_argument else None, help=text))
    if _is_mapping(parameter):  # one is given at a time
        return _parameter(name, list[str], typer.Option(None, f"--{name.removesuffix('s')}", help=text))
    if parameter.annotation is bool:
        flag = name.replace("_", "-")
        flags = f"--{flag}/--no-{flag}" if default else f"--{flag}"
        return _parameter(name, bool, typer.Option(default, flags, help=text))
    kind, *others = _kinds(parameter)
    declared = (typer.Argument if is_argument else typer.Option)(default, help=text)
    return _parameter(name, str if others or kind is Any else kind, declared)


def _parameter(name: str, kind: Any, declared: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=declared, annotation=kind)


def _is_mapping(parameter: inspect.Parameter) -> bool:
    return [get_origin(kind) for kind in _kinds(parameter)] == [Mapping]


def _kinds(parameter: inspect.Parameter) -> list[Any]:
    """The members of its union, but for None."""
    return [
        kind for kind in get_args(parameter.annotation) or [parameter.annotation] if kind is not type(None)
    ]


def _key_values(settings: Sequence[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals or key.strip() in values:
            raise TruepatchError(f"--param {shorten(setting)}: give each parameter once, as key=value.")
        values[key.strip()] = value
    return values


def listing(entries: Sequence[Json]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, dict):
            value = [f"{key}={item}" for key, item in value.items()]
        return ", ".join(value) if isinstance(value, list) else str(value)

    return as_listing(plain_table(entries, text))


def paths(results: Sequence[Json]) -> str:
    return "\n".join(result["path"] for result in results)
