"""Tables as booktabs LaTeX, which pdfLaTeX compiles whatever their text."""

import re
import unicodedata
from collections.abc import Iterable

from truepatch.base.errors import printable
from truepatch.compare.tables.cells import Table

_NEEDS = "% Needs \\usepackage{booktabs,graphicx}, and \\usepackage[T1]{fontenc} for accents."
_SYMBOLS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    # After a line break or a rule these would begin an optional argument.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': "''",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "–": "--{}",
    "—": "---{}",
    "’": "'",
    "↑": r"$^\uparrow$",
    "↓": r"$^\downarrow$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
}
_GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψω",
        "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon "  # noqa: SIM905
        "phi chi psi omega".split(),
        strict=True,
    )
)
_IN_T1 = re.compile(r"[ -~À-ÖØ-öø-ĥĨ-ķĹ-ľŁ-ňŌ-ťŨ-ž]")
_LIGATURE = re.compile(r"([-,'])(?=\1)")


def escaped(text: str) -> str:
    """Return text as LaTeX. A letter that pdfLaTeX has no glyph for is given by its code point."""

    def one(character: str) -> str:
        if character in _SYMBOLS:
            return _SYMBOLS[character]
        if character in _GREEK:
            return f"$\\{_GREEK[character]}$"
        return character if _IN_T1.match(character) else f"(U+{ord(character):04X})"

    pieces = _LIGATURE.sub("\\1\0", unicodedata.normalize("NFC", printable(text))).split("\0")
    return "{}".join("".join(map(one, piece)) for piece in pieces)


def latex_table(table: Table, label: str) -> str:
    """Return a float that spans both columns, and shrinks if it is wider than the page."""
    alignment = "".join("r" if column.numeric else "l" for column in table.columns)
    lines = [
        _NEEDS,
        r"\begin{table*}[tp]",
        r"\centering",
        rf"\caption{{{escaped(table.title)}: {escaped(table.subtitle)}.}}",
        rf"\label{{tab:{label}}}",
        r"\footnotesize\setlength{\tabcolsep}{4pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _line(map(escaped, table.headings)),
    ]
    writers = [_number if column.numeric else _text for column in table.columns]
    for section in table.sections:
        lines.append(r"\midrule")
        for line in section:
            lines.append(_line(write(line.cells[i], i in line.bold) for i, write in enumerate(writers)))
    notes = escaped(" ".join([*table.legend, *table.notes]))
    lines += [r"\bottomrule", r"\end{tabular}}", r"\par\smallskip"]
    return "\n".join([*lines, rf"\parbox{{\linewidth}}{{\scriptsize {notes}}}", r"\end{table*}", ""])


def document(inputs: Iterable[str]) -> str:
    """Return a document that shows these files, and every entry of references.bib."""
    return "\n".join(
        [
            r"\documentclass{article}",
            r"\usepackage[T1]{fontenc}",
            r"\usepackage[margin=2cm]{geometry}",
            r"\IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}",
            r"\usepackage{booktabs,graphicx}",
            r"\begin{document}",
            *(rf"\input{{{name}}}\clearpage" for name in inputs),
            r"\nocite{*}\bibliographystyle{plain}\bibliography{references}",
            r"\end{document}",
            "",
        ]
    )


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _text(cell: str, is_bold: bool) -> str:
    return rf"\textbf{{{escaped(cell)}}}" if is_bold else escaped(cell)


def _number(cell: str, is_bold: bool) -> str:
    value, _, margin = cell.replace("-", "−").partition(" ±")
    return _text(value, is_bold).replace(_SYMBOLS["~"], r"$\sim$") + (
        rf"\,{{\tiny$\pm${margin}}}" if margin else ""
    )
