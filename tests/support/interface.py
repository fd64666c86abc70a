"""What users' programs can rest on: the arguments of public functions and classes, and the flags."""

import inspect

import typer

import truepatch
import truepatch.cli


def python_interface(oracle_verb):
    """Each callable's arguments in order, with their kinds and defaults."""
    public = {name: getattr(truepatch, name) for name in [*truepatch.__all__, "list"]} | {
        "oracle": oracle_verb
    }
    public |= {f"repro.{name}": getattr(truepatch.repro, name) for name in truepatch.repro.__all__}
    public |= {
        f"Subject.{name}": member for name, member in vars(truepatch.Subject).items() if name[0] != "_"
    }

    def arguments(member):
        is_plain = inspect.isclass(member) and not issubclass(member, Exception)
        parameters = inspect.signature(member).parameters if is_plain or inspect.isfunction(member) else {}
        return [f"{p.kind.name} {p.replace(annotation=p.empty)}" for p in parameters.values()]

    return {name: arguments(member) for name, member in public.items()}


def command_line_interface(command=None, name="truepatch"):
    """Each command's positional arguments in order, and its flags."""
    command = command or typer.main.get_command(truepatch.cli.app)

    def described(parameter):
        flag = parameter.opts[0] if parameter.opts[0].startswith("-") else "POSITIONAL"
        count = "many" if parameter.multiple or parameter.nargs < 0 else "one"
        kind = parameter.type_descriptor.annotation
        return f"{flag} {count} {kind} {'required' if parameter.required else repr(parameter.default)}"

    found = {name: [*map(described, command.params)]}
    for key, inner in getattr(command, "commands", {}).items():
        found |= command_line_interface(inner, f"{name} {key}")
    return found
