"""The TOML files that ship beside the generators."""

import tomllib
from pathlib import Path
from typing import Any


def load_wordlist(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8"))
