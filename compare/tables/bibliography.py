"""BibTeX for the works that methods cite."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from hashlib import sha256
from pathlib import Path

from bibtexparser.entrypoint import parse_file

from truepatch.compare.tables.latex import escaped
from truepatch.records.types import Record

_KNOWN = Path(__file__).with_name("references.bib")


def bibtex(records: Iterable[Record]) -> str:
    """Return an entry for each work that the records cite. An unknown one has only its citation's text."""
    known = {
        entry.key: {"type": entry.entry_type} | {field.key: field.value for field in entry.fields}
        for entry in parse_file(str(_KNOWN)).entries
    }
    key_of = {
        citation: key for key, fields in known.items() for citation in _citations(fields.pop("citedas"))
    }
    methods = defaultdict(set)
    for record in records:
        for citation in _citations(record["method"]["citation"]):
            if citation not in key_of:
                key_of[citation] = key = f"cited-{sha256(ascii(citation).encode()).hexdigest()[:8]}"
                known[key] = {"type": "misc", "key": key, "note": _field(citation)}
            methods[key_of[citation]].add(record["method"]["name"])
    return "\n".join(_entry(key, known[key], sorted(methods[key])) for key in sorted(methods))


def _citations(text: str) -> list[str]:
    return [*filter(None, map(str.strip, text.split(";")))]


def _entry(key: str, fields: Mapping[str, str], methods: Iterable[str]) -> str:
    # bibtexparser's writer needs more lines than these to give the same layout.
    shown = {name: value for name, value in fields.items() if name != "type"}
    shown["keywords"] = _field(", ".join(methods))
    lines = "".join(f"  {name} = {{{value}}},\n" for name, value in shown.items())
    return f"@{fields['type']}{{{key},\n{lines}}}\n"


def _field(text: str) -> str:
    """Return text as a field's value, without braces, which BibTeX counts even after a backslash."""
    return escaped(text.replace("{", "(").replace("}", ")"))
