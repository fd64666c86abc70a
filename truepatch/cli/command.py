"""Making a command from a verb. Its options are the verb's arguments, and their help is its docstring."""

import inspect
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

import click

from truepatch.api.arguments import documented_arguments
from truepatch.base.errors import TruepatchError, printable_lines, shorten
from truepatch.base.version import __version__
from truepatch.cli.menu import Menu

Report = Callable[[Sequence[Any]], str]
"""From a verb's results to what people are shown."""
Failures = Callable[[Any], str | None]
"""From one result to the error, if any, for which the command fails once it has printed."""

_LISTS = ("sites", "senders", "receivers", "family", "columns", "method")


@click.group("truepatch", cls=Menu, context_settings={"show_default": True})
@click.version_option(__version__, message="%(prog)s %(version)s", help="Print the version.")
def app() -> None:
    """A benchmark for interpretability methods. `truepatch COMMAND --help` has a command's options."""


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuse a repeated option, of which click would keep only the last."""
        for given, count in Counter(self.make_parser(ctx).parse_args(args=[*args])[2]).items():
            if count > 1 and not given.multiple and not getattr(given, "is_flag", False):
                commas = ", with commas between its values" if given.name in _LISTS else ""
                raise TruepatchError(f"{given.opts[0]} is given {count} times. Give it once{commas}.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1, as for bad input
            ctx.exit(130)


def command(
    verb: Callable[..., Any], *arguments: str, failure: Failures = lambda _: None, group: click.Group = app
) -> Callable[[Report], Report]:
    """Mark the function that prints the verb's results. `arguments` are positional, and the rest options."""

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
    group: click.Group = app,
) -> None:
    """Add a command that calls `run` with each of the verb's arguments by name, and with `as_json`."""
    texts = documented_arguments(verb)
    options = [
        _declare(parameter, texts.get(name, "").partition(" In Python")[0], name in arguments)
        for name, parameter in inspect.signature(verb).parameters.items()
    ]
    options.append(
        click.Option(["--json", "as_json"], is_flag=True, help="Print only JSON on standard output.")
    )
    summary = (verb.__doc__ or "").partition("\n")[0]
    group.add_command(_Command(verb.__name__.replace("_", "-"), callback=run, params=options, help=summary))


def call(verb: Callable[..., Any], given: dict[str, Any]) -> Any:
    """Call a verb with its arguments by name, one of which may be its `*arguments`."""
    bound = inspect.signature(verb).bind_partial()
    bound.arguments.update(given)
    return verb(*bound.args, **bound.kwargs)


def _declare(parameter: inspect.Parameter, text: str, is_argument: bool) -> click.Parameter:
    """Return the argument or option for a verb's parameter. What Python takes in several types is text."""
    name, flag = parameter.name, parameter.name.replace("_", "-")
    kinds = [
        kind for kind in get_args(parameter.annotation) or [parameter.annotation] if kind is not type(None)
    ]
    kind = kinds[0] if len(kinds) == 1 else str
    if parameter.kind == parameter.VAR_POSITIONAL:
        return click.Argument([name], nargs=-1, required=is_argument, help=text)
    if get_origin(kind) is Mapping:  # one entry is given at a time
        entry = f"--{flag.removesuffix('s')}"
        return click.Option([entry, name], multiple=True, callback=_read_settings, help=text)
    if kind is bool:
        flags = f"--{flag}/--no-{flag}" if parameter.default else f"--{flag}"
        return click.Option([flags], is_flag=True, default=parameter.default, help=text)
    settings: dict[str, Any] = (
        {"required": True} if parameter.default is parameter.empty else {"default": parameter.default}
    )
    if get_origin(kind) is Literal:
        settings["type"] = click.Choice(get_args(kind))
    elif kind in (int, float):
        settings["type"] = kind
    if is_argument:
        return click.Argument([name], help=text, **settings)
    return click.Option([f"--{flag}"], help=text, **settings)


def _read_settings(_context: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for setting in given:
        key, equals, value = setting.partition("=")
        if not equals or key.strip() in values:
            raise TruepatchError(f"{option.opts[0]} {shorten(setting)}: give each one once, as key=value.")
        values[key.strip()] = value
    return values
