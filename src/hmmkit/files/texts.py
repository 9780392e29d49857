"""Files of symbols that are not tables: FASTA, FASTQ and plain text."""

import unicodedata
from collections.abc import Hashable

import numpy as np
import polars as pl

from hmmkit.core.data.forms import factorise
from hmmkit.core.errors import DataError

BASES, UNSURE_BASES = set("ACGTU"), set("NRYKMSWBDHVX-.?")
UNSURE_RESIDUES = set("X-.?")


def _spelled_out(names: list[str], texts: list[str], unknown: set[str]) -> pl.DataFrame:
    """A row for each character. Text is held as codes, so that a row takes a few bytes."""
    lengths = np.array(list(map(len, texts)))
    distinct, codes = factorise(np.frombuffer("".join(texts).encode("utf-32-le"), "U1"))
    known: list[Hashable] = [None if symbol in unknown else symbol for symbol in distinct]
    starts = np.cumsum(lengths) - lengths
    return pl.DataFrame(
        {
            "record": pl.Series(names, dtype=pl.Enum(names)).gather(
                np.repeat(np.arange(len(names), dtype="u4"), lengths)
            ),
            "position": np.arange(1, len(codes) + 1) - np.repeat(starts, lengths),
            "symbol": pl.Series(known, dtype=pl.Enum([s for s in known if s is not None])).gather(codes),  # type: ignore[misc]
        }
    )


def _without_qualities(text: str, title: str) -> str:
    """FASTQ as FASTA. A line of qualities may begin with any sign, so only its place tells it from a name."""
    lines, blank = text.strip().split("\n"), text[: text.index("@")].count("\n")
    for first in range(0, len(lines), 4):
        name, letters, plus, qualities = [*map(str.strip, lines[first : first + 4]), "", "", ""][:4]
        if name[:1] + plus[:1] != "@+" or len(letters) != len(qualities):
            raise DataError(
                f"line {blank + first + 1} of {title} does not begin a FASTQ record, which has four lines: @ and a "
                "name, the letters, +, and a quality for each letter"
            )
    return "".join(f">{name[1:]}\n{letters}\n" for name, letters in zip(lines[::4], lines[1::4], strict=True))


def fasta_table(text: str, title: str, notes: list[str]) -> pl.DataFrame:
    """Letters in upper case. N and the other codes for an unsure base, X in a protein, and gaps are missing."""
    if text.lstrip().startswith("@"):
        text = _without_qualities(text, title)
    if ";" in text:
        text = "\n".join("" if line.startswith(";") else line for line in text.split("\n"))
    _, *records = ("\n" + text).split("\n>")
    if not records:
        raise DataError(f"{title} is not FASTA: no line begins with '>'")
    sequences: dict[str, str] = {}
    for number, record in enumerate(records, 1):
        header, _, body = record.partition("\n")
        name, letters = next(iter(header.split()), str(number)), "".join(body.split()).upper().removesuffix("*")
        if letters:
            sequences[f"{name} ({number})" if name in sequences else name] = letters
        else:
            notes.append(f"record {name!r} is empty, and was left out")
    if not sequences:
        raise DataError(f"{title} has no rows: its records are empty")
    sample = "".join(letters[:: len(letters) // 997 + 1] for letters in list(sequences.values())[:1000]).replace(
        "N", ""
    )
    nucleic = sum(map(sample.count, BASES | {"-"})) >= 0.8 * len(sample)
    table = _spelled_out(list(sequences), list(sequences.values()), UNSURE_BASES if nucleic else UNSURE_RESIDUES)
    for symbol in table["symbol"].dtype.categories:  # type: ignore[attr-defined]
        if symbol not in BASES if nucleic else not ("A" <= symbol <= "Z" or symbol == "*"):
            record, position, _ = table.filter(pl.col("symbol") == symbol).row(0)
            kind = "a base" if nucleic else "a residue"
            raise DataError(f"position {position} of record {record!r} in {title}: {symbol!r} is not {kind}")
    return table


def character_table(text: str) -> pl.DataFrame:
    """The whole text is one sequence, with its spaces, and its line breaks but for those at the end."""
    text = unicodedata.normalize("NFC", text) + "\n"
    text = text[: text.index("\n", len(text.rstrip()))]
    # Lines of one width with no space in them were only wrapped, as in FASTA.
    lines = text.split()
    if (
        len(lines) == text.count("\n") + 1
        and len(set(map(len, lines[:-1]))) == 1
        and len(lines[0]) >= max(20, len(lines[-1]))
    ):
        text = "".join(lines)
    return _spelled_out(["1"], [text], set()).drop("record")


def word_table(text: str) -> pl.DataFrame:
    """Each line is a sequence of words, which spaces separate. With one word on each line, all are one sequence."""
    lines = pl.DataFrame({"symbol": unicodedata.normalize("NFC", text).split("\n")}).with_row_index("record", 1)
    words = lines.with_columns(pl.col("symbol").str.extract_all(r"\S+")).explode("symbol").drop_nulls()
    if words["record"].is_unique().all():
        return words.select(position=pl.int_range(1, pl.len() + 1), symbol="symbol")
    return words.select("record", position=pl.int_range(1, pl.len() + 1).over("record"), symbol="symbol")
