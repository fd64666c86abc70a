"""What `--help` lists: the commands in groups, the main job first, each with an example."""

import click

from truepatch.compare.tables.terminal import WIDTH

MENU = {
    "Benchmark a method": (
        "evaluate mine.py",
        "leaderboard --out paper",
        "versus ugs acdc --task core",
        "robustness integrated-gradients",
        "submit mine.py",
    ),
    "Work on one task": (
        "run attribution-patching --task planted --model planted-1",
        "pairs --task ioi",
        "score scores.json --task ioi",
        "check pairs.csv --model pythia-70m",
        "oracle --task pairs.csv --model pythia-70m",
        "plant known --seed 7",
        "list methods",
    ),
    "Study a circuit": (
        "patch --task ioi --sites a9.h9,a10.h7",
        "path-patch --task ioi --receivers 9.9q",
        "verify m0,a9.h9@end,a9.h6@end --task ioi",
        "export m0,a9.h9@end,a9.h6@end --output circuit.svg",
        "analyze --prompt 'Ann and Bob met. Bob gave it to' --correct ' Ann' --incorrect ' Bob'",
        "align first.json second.json",
        "overlap",
    ),
    "Study the residual stream": (
        "heatmap --task agr_sv_num_pp --model pythia-70m",
        "coordinate-swaps --model gpt2",
    ),
    "Check the data": ("validate results", "audit --task ioi", "repro check"),
}
_EXAMPLES = {example.split()[0]: f"truepatch {example}" for group in MENU.values() for example in group}


class Menu(click.Group):
    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        cmd.epilog = f"\b\nExample:\n  {_EXAMPLES[name or cmd.name or '']}"  # \b keeps click from wrapping it
        super().add_command(cmd, name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _EXAMPLES))
        for title, examples in MENU.items():
            with formatter.section(title):
                for name in (example.split()[0] for example in examples):
                    formatter.write(f"  {name:{width}}  {self.commands[name].get_short_help_str(WIDTH)}\n")
                    formatter.write(f"    $ {_EXAMPLES[name]}\n")
