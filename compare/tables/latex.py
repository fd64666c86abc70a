"""Tables as booktabs LaTeX and citations as BibTeX, which pdfLaTeX compiles whatever their text."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from bibtexparser.entrypoint import parse_file, write_string
from bibtexparser.library import Library
from bibtexparser.model import Entry, Field

from truepatch.base.errors import printable
from truepatch.base.storage import sha256
from truepatch.compare.tables.cells import Table
from truepatch.records.types import Record

_NEEDS = "% Needs \\usepackage{booktabs,graphicx}, and \\usepackage[T1]{fontenc} for accents."
_WORKS = Path(__file__).with_name("references.bib")
_SYMBOLS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    # After a line break or a rule these would begin an optional argument.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{letter: f"$\\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδεζηθικμνξπρστυφχψω"},
    "λ": r"$\lambda$",  # Unicode spells it without the b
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
    "§": r"$^\S$",
}
_SPELLINGS = str.maketrans(_SYMBOLS)
_NOT_IN_T1 = re.compile(f"[^ -~À-ÖØ-öø-ĥĨ-ķĹ-ľŁ-ňŌ-ťŨ-ž{re.escape(''.join(_SYMBOLS))}]")
_LIGATURE = re.compile(r"(?<=([-,']))(?=\1)")


def escaped(text: str) -> str:
    """Return text as LaTeX. A letter that pdfLaTeX has no glyph for is given by its code point."""
    text = unicodedata.normalize("NFC", printable(text))
    text = _NOT_IN_T1.sub(lambda found: f"(U+{ord(found[0]):04X})", text)
    return "{}".join(piece.translate(_SPELLINGS) for piece in _LIGATURE.split(text)[::2])


def latex_table(table: Table, name: str) -> str:
    """Return a float that spans both columns, and shrinks if it is wider than the page."""
    alignment = "".join("r" if column.numeric else "l" for column in table.columns)
    lines = [
        _NEEDS,
        r"\begin{table*}[tp]",
        r"\centering",
        rf"\caption{{{escaped(table.title)}: {escaped(table.subtitle)}.}}",
        rf"\label{{tab:{PurePosixPath(name).name}}}",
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


def bibtex(records: Iterable[Record]) -> str:
    """Return an entry for each work that the records cite. An unknown one has only its citation's text."""
    works = {cited: work for work in parse_file(str(_WORKS)).entries for cited in _citations(work["citedas"])}
    methods = defaultdict[str, set[str]](set)
    for record in records:
        for cited in _citations(record["method"]["citation"]):
            if cited not in works:
                key = f"cited-{sha256(ascii(cited).encode())[:8]}"
                works[cited] = Entry("misc", key, [Field("key", key), Field("note", _field(cited))])
            methods[works[cited].key].add(record["method"]["name"])
    by_key = {work.key: work for work in works.values()}
    for key, names in methods.items():
        by_key[key].pop("citedas")
        by_key[key]["keywords"] = _field(", ".join(sorted(names)))
    return write_string(Library([by_key[key] for key in sorted(methods)]))


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _text(cell: str, is_bold: bool) -> str:
    return rf"\textbf{{{escaped(cell)}}}" if is_bold else escaped(cell)


def _number(cell: str, is_bold: bool) -> str:
    value, _, margin = cell.replace("-", "−").partition(" ±")
    return _text(value, is_bold).replace(_SYMBOLS["~"], r"$\sim$") + (
        rf"\,{{\tiny$\pm${margin}}}" if margin else ""
    )


def _citations(text: str) -> list[str]:
    return [*filter(None, map(str.strip, text.split(";")))]


def _field(text: str) -> str:
    """Return text as a field's value, without braces, which BibTeX counts even after a backslash."""
    return escaped(text.replace("{", "(").replace("}", ")"))
