"""One HTML page that needs no other file and no network. Its script puts all data in as text."""

import base64
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from string import Template
from typing import Any

_FOLDER = Path(__file__).parent
_SCRIPTS = ("dom.js", "address.js", "table.js", "charts.js", "explorer.js", "board.js", "pages.js")


def render(data: Mapping[str, Any]) -> str:
    script = "\n".join(map(_read, _SCRIPTS))
    return Template(_read("page.html")).substitute(
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=_read("page.css"),
        script=script,
        # Without "<" the data cannot end its element.
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c"),
    )


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")
