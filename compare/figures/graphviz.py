"""Laying out and drawing Graphviz text.

It runs in a process of its own, since it writes to the terminal and reads its fonts from the environment.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.sax.saxutils import escape

from truepatch.base.errors import TruepatchError

_DRAW = """
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
graph.draw(sys.argv[1], prog="dot", args=sys.argv[2])
"""
_SYSTEM_FONTS = ("/usr/share/fonts", "/Library/Fonts", "/System/Library/Fonts", "WINDOWSFONTDIR", "~/.fonts")
_MOST_SECONDS = 60


def draw_graph(dot: str, file_format: str) -> bytes:
    """Return an SVG, a PDF or a PNG. The same text gives the same bytes."""
    from matplotlib import get_data_path  # it is slow to import

    fonts = [f"{get_data_path()}/fonts/ttf", *_SYSTEM_FONTS]
    with TemporaryDirectory() as folder:
        config, output = Path(folder, "fonts.conf"), Path(folder, f"circuit.{file_format}")
        folders = "".join(f"<dir>{escape(one)}</dir>" for one in fonts)
        config.write_text(
            f'<fontconfig>{folders}<cachedir prefix="xdg">fontconfig</cachedir></fontconfig>', "utf-8"
        )
        try:
            subprocess.run(
                [sys.executable, "-P", "-c", _DRAW, output, "-Gdpi=150" if file_format == "png" else ""],
                input=dot.encode(errors="backslashreplace"),
                env=os.environ | {"FONTCONFIG_FILE": str(config), "SOURCE_DATE_EPOCH": "0"},
                capture_output=True,
                check=True,
                timeout=_MOST_SECONDS,
            )
        except subprocess.SubprocessError as error:
            raise TruepatchError(
                "Graphviz could not lay the circuit out. Draw fewer sites with --top, or use --format dot."
            ) from error
        # Some builds of cairo ignore that epoch.
        return re.sub(rb"(/CreationDate \(D:)\d{14}", rb"\g<1>19700101000000", output.read_bytes())
