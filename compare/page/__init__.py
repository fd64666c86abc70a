"""One HTML page that needs no other file and no network. Its script puts all data in as text."""

import base64
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).parent
_SCRIPTS = ("dom.js", "address.js", "table.js", "charts.js", "explorer.js", "board.js", "pages.js")


def render(data: Mapping[str, Any]) -> str:
    script = "\n".join(map(_read, _SCRIPTS))
    parts = {
        "SCRIPT_HASH": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "STYLE": _read("page.css"),
        "SCRIPT": script,
        # Last, so that nothing in it is taken for a placeholder. Without "<" it cannot end its element.
        "DATA": json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c"),
    }
    page = _read("page.html")
    for placeholder, text in parts.items():
        page = page.replace(f"{{{{{placeholder}}}}}", text)
    return page


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")
