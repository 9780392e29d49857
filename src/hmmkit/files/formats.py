"""Which kind of file this is, from its first bytes, its name or its first lines."""

import re

from hmmkit.files.cells import FEW_SYMBOLS
from hmmkit.files.delimited import sample_lines

SUFFIXES = {
    "csv": (".csv", ".tsv", ".tab", ".psv"),
    "parquet": (".parquet", ".pq"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "xlsx": (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"),
    "fasta": (".fasta", ".fa", ".fna", ".faa", ".ffn", ".fas", ".fastq", ".fq"),
    "text": (),
    "words": (),
}
SYMBOL_FORMATS = ("fasta", "text", "words")
FASTQ = re.compile(rb"\s*@.*\n[A-Za-z.*-]+ *\n\+")
MAGIC = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx"}


def format_of(content: bytes, suffix: str, separator: str | None) -> str:
    named = next((format for format, suffixes in SUFFIXES.items() if suffix in suffixes), None)
    if named in ("parquet", "xlsx"):
        # Some programs export text under a workbook's name.
        is_table = re.search(b"[,;\t]", content[:1000]) and b"<" not in content[:10]
        return "csv" if named == "xlsx" and is_table else named
    if named or separator:
        return named or "csv"
    lines = sample_lines(content) or [""]
    if lines[0].startswith(">") or re.match(r"\s*(\{\s*\"|\[\s*([{\d]|$))", lines[0]):
        return "fasta" if lines[0].startswith(">") else "jsonl"
    if FASTQ.match(content):
        return "fasta"
    # No number that is worth modelling has so many digits: these are rolls of a die, or the like.
    if re.fullmatch(r"(\d{20,}\n)+\d*\n?", "\n".join(map(str.strip, lines)) + "\n"):
        return "text"
    later = lines[len(lines) // 2 :]
    numeric = sum(bool(re.search(r"(^|[\s,;|])[-+]?[\d.]+(e[-+]?\d+)?($|[,;|\t]| *$)", line)) for line in later)
    even = any(len(counts := {line.count(mark) for line in later}) == 1 and 0 not in counts for mark in ",;|\t")
    if len(lines) > 1 and (numeric > 0.8 * len(later) or (even and len(later) > 2)):
        return "csv"
    # A few tokens again and again, as in "H T T H", are symbols, and the spaces only set them apart.
    tokens = " ".join(lines).split()
    one_each = len(tokens) == len(lines)
    return "words" if len(set(tokens)) <= min(len(tokens) / 2, len(tokens) if one_each else FEW_SYMBOLS) else "text"
