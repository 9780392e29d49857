"""Files as people save them give the values of a clean one, or an error that names the cause."""

import bz2
import datetime as dt
import gzip
import io
import json
import lzma
import pickle
import random
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import hmmkit as hk
from hmmkit.files import source
from hmmkit.files.writing import write_table

CLEAN = "id,date,price,n\nCafé,2024-01-12,1234.5,7\nB,2024-01-12,-0.25,1200\nCafé,2024-01-15,,3\nB,2024-01-16,2.125,4\n"
ROWS = [
    ("Café", dt.date(2024, 1, 12), 1234.5, 7),
    ("B", dt.date(2024, 1, 12), -0.25, 1200),
    ("Café", dt.date(2024, 1, 15), None, 3),
    ("B", dt.date(2024, 1, 16), 2.125, 4),
]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
RECORDS = [dict(zip(("id", "date", "price", "n"), row, strict=True)) for row in ROWS]


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return hk.read(tmp_path / name, **options)

    return read


def rows_of(data):
    return data.table.select(data.require(name) for name in ("id", "date", "price", "n")).rows()


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces after": CLEAN.replace(",", ", ").replace("1200", '"1200"'),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234").replace("1200", "1.200"),
    "thousands spaces": EUROPEAN.replace("1234", "1\u202f234"),
    "accounts": CLEAN.replace("1234.5", '"$1,234.50"').replace("-0.25", "($0.25)").replace("1200", '"1,200"'),
    "NA": CLEAN.replace(",,", ",NA,"),
    "capitals": CLEAN.replace("id,date,price,n", "ID,Date , PRICE,N"),
    "day first": CLEAN.replace("2024-01-12", "12/01/2024")
    .replace("2024-01-15", "15/01/2024")
    .replace("2024-01-16", "16/01/2024"),
    "serial dates": CLEAN.replace("2024-01-12", "45303").replace("2024-01-15", "45306").replace("2024-01-16", "45307"),
    "title": "Prices, in euros\n\n" + CLEAN,
    "padded title": "Prices,,,\nRows,4,,\n,,,\n" + CLEAN,
    "units": CLEAN.replace("n\n", "n\n,,(EUR),-\n", 1),
    "group names": "Key,,Values,\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("\nB", "\n\n  \n,,,\nB") + ",,,\n\n",
    "totals and notes": CLEAN + "Total,,1236.375,1214\n\nSource: simulated\n",
    "joined files": CLEAN.replace("\nCafé,2024-01-15", "\nid,date,price,n\nCafé,2024-01-15"),
    "row numbers of R": "".join(f"{i},{line}\n" if i else f"{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "split accent": CLEAN.replace("é", "e\u0301", 1),
    "old Mac": CLEAN.replace("\n", "\r"),
    **{name: CLEAN.replace("\n", "\r\n").encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")},
    **{module.__name__: module.compress(CLEAN.encode()) for module in (gzip, bz2, lzma)},
}


@pytest.mark.parametrize("how", SAVED)
def test_ways_to_save_one_table(read, how):
    data = read(SAVED[how], by="id", time="date")
    assert rows_of(data) == ROWS
    assert data.ids == ["Café", "B"]


@pytest.mark.parametrize("name", ["t.csv.zst", "t.tsv.gz", "t.parquet", "t.jsonl", "t.json", "t.jsonl.xz", "T.XLSX"])
def test_what_is_written_is_read_back(tmp_path, name):
    write_table(pl.DataFrame(RECORDS), tmp_path / name)
    assert rows_of(hk.read(tmp_path / name, by="id")) == ROWS


def test_a_zip_of_one_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("folder/t.jsonl", "\n".join(json.dumps(row, default=str) for row in RECORDS))
    assert rows_of(hk.read(tmp_path / "t.zip", by="id")) == ROWS


def test_a_workbook_keeps_every_digit_and_names_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        book.add_worksheet("About").write(0, 0, "Simulated readings")
        sheet = book.add_worksheet("Readings")
        sheet.write(0, 1, "Readings")
        for row, cells in enumerate([("x", "y"), (1.2345678901234e-12, 1), (2, "oops"), ("3", 3)], 2):
            sheet.write_row(row, 1, cells)
    data = hk.read(tmp_path / "t.xlsx")
    assert data.column("x").tolist() == [1.2345678901234e-12, 2, 3]
    with pytest.raises(hk.DataError, match=r"row 5 of t\.xlsx, column 'y': 'oops'"):
        data.column("y")


@pytest.mark.parametrize(
    ("content", "name", "expected"),
    [
        ("1.5\n2\n-3\n", "x.txt", [1.5, 2, -3]),
        ("x\n1,5\n2\n3,25\n", "x.csv", [1.5, 2, 3.25]),
        ("x\n1\n\n3\n\n", "x.csv", [1, None, 3]),
        ('x\n1\n""\n3\n', "x.csv", [1, None, 3]),
        ("w,x\n5,1\n,\n\n2,3\n", "x.csv", [1, None, 3]),
        ("year,x\n2001,1\n,\n2002,2\n2003,3\n", "x.csv", [1, 2, 3]),
        ("# t  x\n 1.0e+00  4.0e+00\n 2.0e+00 -5.0e+00\n", "x.dat", [4, -5]),
        (",0,1\n0,5,6\n1,7,8\n", "x.csv", [6, 8]),
        ("4,5\n7,8\n", "x.csv", [5, 8]),
        ("t;x\n1;1,234\n2;2,500\n", "x.csv", [1.234, 2.5]),
        ("x\n5%\n12.5%\n", "x.csv", [0.05, 0.125]),
        ("t,x\n1,5 kg\n2,6.5 kg\n", "x.csv", [5, 6.5]),
        ("x\nTRUE\nfalse\n", "x.csv", [True, False]),
        ("x\nup\nNA\ndown\n", "x.csv", ["up", None, "down"]),
        ('n\tx\n1\t"\n2\tsaid\n3\t"\n', "x.tsv", ['"', "said", '"']),
        ('n,x\n1,"two\nlines"\n2,5" disk\n', "x.csv", ["two\nlines", '5" disk']),
        ('{"x": 1}\n\n{"X": "2"}\n{}\n', "x.jsonl", [1, 2, None]),
        ("hi, you\r\n", "x.txt", list("hi, you")),
        (" to be  or \nnot\n  \n", "x.txt", list(" to be  or \nnot")),
        ("H T  T H \n", "x.txt", list("HTTH")),
        ("ACGT" * 5 + "\n" + "TTGA" * 5 + " \nAC\n", "x.txt", list("ACGT" * 5 + "TTGA" * 5 + "AC")),
        ("up \ndown\n up\nup\n", "x.txt", ["up", "down", "up", "up"]),
        ("up\ndown\nup\nup\n", "x.txt", ["up", "down", "up", "up"]),
    ],
)
def test_the_last_column_of_odd_files(read, content, name, expected):
    assert read(content, name).table[:, -1].to_list() == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("x,y\n", {}, "no rows"),
        ("Title\n\nt,x\n1,2\n\n2,about 3\n3,4\n", {}, r"line 6 of data\.csv, column 'x': 'about 3' is not a number"),
        ('n,x\n"a\nb",1\nc,#DIV/0!\nd,2\n', {}, r"row 3 of data\.csv, column 'x': '#DIV/0!'"),
        ("t,x\n1,2\n2,3,5\n3,4\n", {}, "line 3 .* beyond the 2"),
        ('t,x\n1,2\n2,"3,\n3,4\n', {}, "line 3 .* quote"),
        ('t,x\n1,"1,234"\n2,"2,500"\n', {}, "line 2 .* decimals or thousands"),
        ("t;x\n1;1.200\n2;900\n", {}, "line 2 .* decimals or thousands"),
        ("t,x\n01/02/2024,1\n01/03/2024,2\n", {"time": "t"}, "line 2 .* could be 2024-02-01 or 2024-01-02"),
        ("id,x\nAB,1\nAB,2\nab,3\n", {"by": "id"}, "line 4 .* 'ab' is elsewhere written 'AB'"),
        ("t,y\n1,2\n", {}, r"data\.csv has no column 'x'; its columns are 't', 'y'"),
        (CLEAN.replace("15", "16"), {}, "several sequences.*by='id'"),
        (gzip.compress(CLEAN.encode())[:-9], {}, "cannot unpack"),
        (b"PAR1 and nothing more", {}, "as Parquet"),
        ('{"x": 1}\n\n{"x": }\n', {"format": "jsonl"}, "line 3 .* not valid JSON"),
        ('{"x": ' + "[" * 10**5, {"format": "jsonl"}, "nested"),
        (">a\nACGT\nAC7T\n", {"format": "fasta"}, "position 7 of record 'a'"),
    ],
    ids=range(17),
)
def test_faults_are_named(read, content, options, message):
    with pytest.raises(hk.DataError, match=message):
        read(content, **options).column("x")


@pytest.mark.parametrize(
    ("last", "expected"),
    [('{"x": 2.5}', 2.5), ('{"x": "7"}', 7), ('{"X": 3}', 3), ('{"x": null}', None), ('{"x": 1e30}', 1e30)],
)
def test_a_late_odd_line_in_long_json_is_not_lost(read, last, expected):
    assert read('{"x": 1}\n' * 2000 + last, "long.jsonl").table["x"][-1] == expected


@pytest.mark.parametrize("value", ["true", '"oops"'])
def test_a_late_word_in_long_json_is_an_error(read, value):
    with pytest.raises(hk.DataError, match="line 2001"):
        read('{"x": 1.5}\n' * 2000 + f'{{"x": {value}}}', "long.jsonl").column("x")


def test_late_keys_in_long_json_are_not_lost(read):
    lines = '{"x": 1, "at": "1:30"}\n{"x": null, "at": "2:30"}\n' * 1000
    assert read(lines + '{"y": 5, "at": "3:30"}', "long.jsonl").table["y"][-1] == 5


def test_long_columns_that_repeat_are_read_cell_by_cell(read):
    lines = "d;w;x\n" + "2024-01-12; e\u0301;1,5\n2024-01-15;b;2\n" * 2500
    assert read(lines, time=False).table.rows()[-2:] == [
        (dt.date(2024, 1, 12), "é", 1.5),
        (dt.date(2024, 1, 15), "b", 2),
    ]
    with pytest.raises(hk.DataError, match=r"line 5002 .* '24-13-16'"):
        read(lines + "24-13-16;b;2", time=False).column("d")


def test_options_settle_what_is_ambiguous(read):
    data = read('t,x,s\n01/02/2024,"1,234",1\n01/03/2024,"2,500",X\n', date_format="%d/%m/%Y", decimal=",", text="s")
    assert data.table.rows() == [(dt.date(2024, 2, 1), 1.234, "1"), (dt.date(2024, 3, 1), 2.5, "X")]
    assert read("цена\n1\n".encode("cp1251"), encoding="cp1251").names == ("цена",)


def test_a_fault_in_an_unused_column_does_no_harm(read):
    assert read("x,note\n1,5\n2,see below\n3,6\n").column("x").tolist() == [1, 2, 3]


def test_a_dash_among_numbers_is_missing_and_noted(read):
    data = read("x\n1\n-\n3\n")
    assert data.table["x"].to_list() == [1, None, 3] and "'-' in column 'x'" in data.notes[0]


def test_ids_stay_distinct(read):
    assert read("id,x\n007,1\n7,2\nNA,3\n", by="id").ids == ["007", "7", "NA"]


def test_a_plain_time_column_is_found(read):
    newest_first = "when,x\n2024-01-05,4\n2024-01-03,2\n2024-01-02,1\n"
    np.testing.assert_array_equal(hk.Sequences.of(read(newest_first)).column("x"), [1, 2, np.nan, 4])
    assert hk.Sequences.of(read(newest_first, time=False)).column("x").tolist() == [4, 2, 1]
    assert read("time,x\n3,1\n1,2\n2,3\n4,0\n").time is None


def test_parquet_as_pandas_saves_it(read):
    table = pd.DataFrame({"when": ["2024-01-05", "2024-01-03", "2024-01-02"], "x": [4, 2, 1]}, [7, 3, 5])
    data = hk.Sequences.of(read(table.to_parquet(), "x.parquet"))
    assert data.names == ("x",)
    np.testing.assert_array_equal(data.column("x"), [1, 2, np.nan, 4])


def test_fasta(read):
    data = read(">one first\nacgT\nNA\n\n>two\nGG\n", "genome.fa")
    assert data.ids == ["one", "two"]
    assert data.table["symbol"].to_list() == [*"ACGT", None, *"AGG"]
    assert data.table["position"].to_list() == [1, 2, 3, 4, 5, 6, 1, 2]
    assert read(">p\nMKNLVEX*\n", "protein.faa").table["symbol"].to_list() == [*"MKNLVE", None]


def test_a_bomb_is_refused(read, monkeypatch):
    monkeypatch.setattr(source, "MAX_UNPACKED", 2**20)
    with pytest.raises(hk.DataError, match="the limit"):
        read(gzip.compress(b"0\n" * 2**23))
    pl.DataFrame({"x": pl.zeros(2**21, pl.Int8, eager=True)}).write_parquet(file := io.BytesIO(), row_group_size=2**21)
    with pytest.raises(hk.DataError, match="the limit"):
        read(file.getvalue(), "x.parquet")


@given(st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, data):
    name, content = data.draw(
        st.sampled_from([("f.csv", EUROPEAN), ("f.txt", CLEAN), ("f.fa", ">a\nACGT\n"), ("f.jsonl", '{"id": 1}\n')])
    )
    for _ in range(data.draw(st.integers(1, 6))):
        at, cut = data.draw(st.integers(0, len(content))), data.draw(st.sampled_from([0, 1, 5, 40]))
        content = content[:at] + data.draw(st.text('\n,;\t"\\ #-.:1é[{\0', max_size=3)) + content[at + cut :]
    (path := tmp_path_factory.getbasetemp() / name).write_text(content, "utf-8")
    try:
        assert hk.read(path).n_rows > 0
    except hk.DataError as error:
        assert "\n" not in str(error)


CELLS = {
    "count": ["1", "0", "-3", "12", "007", "", "NA", "+4", " 5", "2.5", "-", "1e3", "1" * 19],
    "level": ["1.5", "2", "1.200", "-0.25", "", "NA", "nan", "1e-3", "inf", '"2.5"', '""', '"1,5"', "oops", "5%"],
    "word": ["a", "b", "", "NA", " a", '"a"', '"a, b"', '"two\nlines"', "Total", "# a", "é", "'=1", "1.200.000", "A"],
    "date": ["2024-01-12", "2024-01-15", "", "NA", "2024-01-16 "],
    "id": ["1", "2", "01", "x"],
}
ODD_LINES = ["", " ", ",,", "# a comment", "Total,1,2", "1,2,3,4,5,6", "7", "(kg),,"]


def outcome(path, **options):
    try:
        data = hk.read(path, **options)
    except hk.DataError as error:
        return str(error)
    form, places = data.form, list(map(data.where, range(data.n_rows)))
    return form.native.schema, form.native.fill_nan(None).rows(), form.written.rows(), form.faults, data.notes, places


@given(st.integers(0, 2**32))
def test_the_quick_way_to_read_a_plain_file_misses_nothing(tmp_path_factory, seed):
    rng, path = random.Random(seed), tmp_path_factory.getbasetemp() / "plain.csv"
    names, oddness = rng.sample(list(CELLS), rng.randint(1, 4)), rng.choice([0, 0.003, 0.02, 0.2])
    lines = [",".join(names)]
    for _ in range(rng.choice([2, 5, 60])):
        cells = (rng.choice(CELLS[name][: None if rng.random() < oddness else 2]) for name in names)
        lines.append(rng.choice([*ODD_LINES, lines[0]]) if rng.random() < oddness / 2 else ",".join(cells))
    text = "\n".join(lines) + rng.choice(["", "\n", "\n", "\n\n"])
    path.write_text(text.replace(",", rng.choice(",,\t")), "utf-8")
    options = {"by": "id"} if "id" in names else {}
    found = outcome(path, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hmmkit.files.reading.plain_cells", lambda *_: None)
        assert found == outcome(path, **options)


def test_a_plain_file_needs_no_sniffer_and_no_grid_and_can_be_pickled(read, monkeypatch):
    monkeypatch.setattr("hmmkit.files.delimited._sniffed", None)
    monkeypatch.setattr("hmmkit.files.delimited.Delimited.grid", None)
    data = pickle.loads(pickle.dumps(read('"","id","x"\n"1","007",1.50\n"2","7",NA\n', by="id")))
    assert data.table.rows() == [(1, "007", 1.5), (2, "7", None)] and data.form.written["x"][0] == "1.50"


def ods(rows):
    body = f'<office:body><office:spreadsheet><table:table table:name="S">{rows}</table:table></office:spreadsheet>'
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:document-content>{body}</office:body></office:document-content>")
    return file.getvalue()


def test_a_far_off_value_in_a_workbook_is_refused_but_a_far_off_colour_is_not(read):
    def xlsx(last):
        with xlsxwriter.Workbook(file := io.BytesIO()) as book:
            sheet = book.add_worksheet()
            sheet.write_column(0, 0, [5, 6])
            sheet.write(1_048_575, 16_383, last, book.add_format({"bg_color": "red"}))
        return file.getvalue()

    def sheet(last):
        row, cell = (
            "<table:table-row{}>{}</table:table-row>",
            '<table:table-cell office:value-type="float" office:value="{}"/>',
        )
        gap = '<table:table-cell table:number-columns-repeated="16383"/>'
        rows = [("", cell.format(5)), ("", cell.format(6)), (' table:number-rows-repeated="1048573"', gap)]
        return ods("".join(row.format(*parts) for parts in [*rows, ("", gap + (cell.format(last) if last else ""))]))

    for make, name in ((xlsx, "far.xlsx"), (sheet, "far.ods")):
        assert read(make(None), name).table.rows() == [(5,), (6,)]
        with pytest.raises(hk.DataError, match="row 1,048,576 and column 16,384 but has only 3 values"):
            read(make(1), name)


def test_real_files(shared_data, references):
    words = hk.read(shared_data / "ewt_test.tsv", by="sentence", labels="upos")
    lines = (shared_data / "ewt_test.tsv").read_text("utf-8").splitlines()[1:]
    assert words.column("word").tolist() == [line.split("\t")[1] for line in lines]
    genome = hk.read(shared_data / "lambda_phage.fasta")
    assert hk.fit(genome, 1, emission=hk.Categorical()).loglik == pytest.approx(-67191.382788, abs=1e-5)


def test_fastq(read):
    data = read(b"@r1 first\nACGN\n+\n@>II\n@r2\ntt\n+r2\n;+\n", "reads.txt")
    assert data.ids == ["r1", "r2"] and data.table["symbol"].to_list() == ["A", "C", "G", None, "T", "T"]
    with pytest.raises(hk.DataError, match=r"line 5 of reads\.fq does not begin"):
        read(b"@r1\nAC\n+\nII\n@r2\nTT\n+\nI\n", "reads.fq")


def test_long_lines_of_digits_are_symbols(read):
    assert "".join(read(b"3151162464" * 6 + b"\n6511\n", "rolls.txt").table["symbol"]) == "3151162464" * 6 + "6511"


@pytest.mark.parametrize("tickers", [["SPY"], ["SPY", "TLT"]])
def test_column_names_of_several_levels_are_those_of_the_table_in_memory(read, tickers):
    columns = pd.MultiIndex.from_product([["Close", "Volume"], tickers], names=["Price", "Ticker"])
    table = pd.DataFrame(1.5, pd.bdate_range("2024-01-01", periods=9, name="Date"), columns)
    data = read(table.to_csv().encode())
    assert (data.names, data.time, data.n_rows) == (hk.Sequences(table).names, "Date", 9)


def test_text_that_a_workbook_repeats_counts_towards_its_size(read, monkeypatch):
    def xlsx(note):
        with xlsxwriter.Workbook(file := io.BytesIO()) as book:
            sheet = book.add_worksheet()
            sheet.write_column("A1", ["x", *range(500)])
            sheet.write_column("B1", ["note", "a" * 30_000, *[note] * 499])
        return file.getvalue()

    monkeypatch.setattr("hmmkit.files.source.MAX_UNPACKED", 2**20)
    assert read(xlsx("short"), "t.xlsx").n_rows == 500
    cell = '<table:table-row><table:table-cell office:value-type="string" {}><text:p>{}</text:p></table:table-cell>'
    repeated = ods(cell.format('table:number-columns-repeated="500"', "a" * 30_000) + "</table:table-row>")
    spaced = ods(cell.format("", '<text:s text:c="9000000"/>') + "</table:table-row>")
    for content in (xlsx("a" * 30_000), repeated, spaced):
        with pytest.raises(hk.DataError, match="MiB of text"):
            read(content, "t.xlsx")
