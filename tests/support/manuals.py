"""The manual's examples, today's and those of each release.

`python tests/support/manuals.py COMMIT` keeps that release's, in tests/records/released.
"""

import re
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
RELEASED = CHECKOUT / "tests/records/released"
SIGNATURE = r"(?<=\n\n)    ((?:truepatch|subject)\.[\w.]+)(\(.*(?:\n {8}.*)*)"
MENTION = r"`truepatch ([a-z][^`]*)`"
_BLOCK = r"^```(?:sh|python|toml|csv)\n(?s:.*?)```"


def todays_pages():
    return [path.read_text() for path in (CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md")))]


def released_pages():
    return [page for path in sorted(RELEASED.glob("manual-*.md")) for page in path.read_text().split("\n# ")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page, flags=re.DOTALL)


def keep_examples(commit):
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=CHECKOUT, text=True)

    parts = [f"The examples of the manual at {commit}."]
    for name in git("ls-tree", "-r", "--name-only", commit, "README.md", "docs").split():
        page = git("show", f"{commit}:{name}") if name.endswith(".md") else ""
        if found := [one[0] for one in re.finditer(f"{_BLOCK}|{SIGNATURE}|{MENTION}", page, re.MULTILINE)]:
            parts += [f"# {name}", *dict.fromkeys(found)]
    (RELEASED / f"manual-{commit}.md").write_text("\n\n".join(parts) + "\n")


if __name__ == "__main__":
    keep_examples(sys.argv[1])
