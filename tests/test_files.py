"""Files as people save them give the clean file's table, or a message that names the cause."""

import sys

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import gllvmjax as gj
from gllvmjax.files import streams
from gllvmjax.files.context import read_context

CLEAN = "id,größe,count,kind\na,1.5,3,None\nb,-0.25,,x y\nc,12.125,1200,None\n"
TABLE = pd.DataFrame(
    {"id": list("abc"), "größe": [1.5, -0.25, 12.125], "count": [3, np.nan, 1200], "kind": ["None", "x y", "None"]}
)
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def write(content, name="data.csv"):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return write


def same(found, expected=TABLE):
    pd.testing.assert_frame_equal(found, expected, check_column_type=False)


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "Excel's sep line": "sep=;\r\n" + SEMICOLONS,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
    "padding": CLEAN.replace(",", " \xa0, ").replace("-", "−"),
    "padded quotes": TABLE.to_csv(index=False, quoting=1).replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "a title": "Field season, 2021\n\n" + CLEAN,
    "a title with three fields": "Birds; spring; Leeds\n" + SEMICOLONS,
    "padded titles": "My study;;;\nExported by;me;;\n;;;\n" + SEMICOLONS,
    "a repeated header": CLEAN.replace("\nc,", "\nid,größe,count,kind\nc,"),
    "spaces": TABLE.to_csv(index=False, sep=" ", na_rep="NA"),
    "spaced thousands": CLEAN.replace("1200", "1 200"),
    **{gap: CLEAN.replace(",,", f",{gap},") for gap in ("NA", "n/a", "NaN", "NULL", "#DIV/0!", ".", "-", "?", "na")},
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("columns", [(), ("größe", "id")])
def test_text_gives_the_clean_table(write, form, columns):
    same(gj.read(write(SAVED[form]), columns=columns))


@pytest.mark.parametrize(
    ("content", "says", "options"),
    [
        (CLEAN.encode("cp1252"), "Line 1 .* cp1252", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16-le"), "encoding", {"encoding": "utf-16"}),
        (CLEAN.replace("1200", '"1,200"'), "'1,200' on line 4 may have a decimal mark", {"decimal": "."}),
        (SEMICOLONS.replace("1200", "1.200"), "'1.200' on line 4", {"decimal": ","}),
    ],
)
def test_what_is_ambiguous_needs_an_option(write, content, says, options):
    with pytest.raises(gj.DataError, match=says):
        gj.read(write(content))
    same(gj.read(write(content), **options))


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (CLEAN + "Total,13.375,1203,\n", "totals: 'Total' in line 5"),
        (CLEAN + "\nSource: my notes\n", "fewer fields than its header in line 6"),
        (CLEAN.replace("1.5", "1,5"), "more fields than its header in line 2"),
        (CLEAN.replace("x y", '"x y'), "never closed near line 3"),
        ('id,site,y\n1,north,2\n2,",3\n3,",4\n', "stray quote on line 3"),
        ("a,1.5,3\nb,2.5,4\n", "'1.5' where a column's name should be"),
        ("id,y\na,1\nb\0,2\n", "Line 3 .* NUL"),
        ('id,day\n1,12.345\n2,13.021\n3,"11,9"\n', "'12.345' on line 2 .* '11,9' on line 4 has the other mark"),
    ],
)
def test_a_faulty_file_is_refused_by_line(write, content, says):
    with pytest.raises(gj.DataError, match=says):
        gj.read(write(content), columns=["id", "day"])


def test_a_column_that_is_not_used_cannot_stop_the_reading(write):
    table = gj.read(write('y,cost,day\n1.5,"1,200",01/02/2024\n2.5,"3,400",03/04/2024\n'), columns=["y"])
    assert table.iloc[0].tolist() == [1.5, "1,200", "01/02/2024"]


def test_each_column_gets_its_kind(write):
    text = "a,b,c,d,e,f,g\n1.1,TRUE,13/02/2024,13 Feb 2024,900000000000000001,-999,+\n"
    text += "1.10,false,01/03/2024,1 March 2024,900000000000000002,2,-\n"
    table = gj.read(write(text), labels="a", missing=-999, line_numbers=True)
    days = [pd.Timestamp("2024-02-13"), pd.Timestamp("2024-03-01")]
    assert table.index.tolist() == [2, 3]
    assert [table[name].tolist() for name in "abcdg"] == [["1.1", "1.10"], [True, False], days, days, ["+", "-"]]
    assert (table["e"].nunique(), table["f"].isna().tolist()) == (2, [True, False])


@pytest.mark.parametrize("content", [TABLE.to_csv(), TABLE.to_csv(sep="\t").lstrip("\t")])
def test_the_row_names_of_r_are_the_column_x(write, content):
    table = gj.read(write(content))
    assert table.pop("X").tolist() == [0, 1, 2]
    same(table)


def test_a_stray_word_among_decimal_commas_is_named_alone(write):
    data = gj.read(write("y;x\n" + "".join(f"{k},5;{k % 4},25\n" for k in range(9)) + "1,5;oops\n"), line_numbers=True)
    with pytest.raises(gj.DataError, match="'x' looks numeric, but it has 'oops' in line 11"):
        gj.fit("y ~ x", data)


def test_a_workbook_with_a_title_notes_and_merged_cells(write):
    book, path = openpyxl.Workbook(), write(b"", "book.xlsx")
    book.active.append(["These are my notes"])
    sheet = book.create_sheet("2021")
    for row in (["My study"], [], list(TABLE), *TABLE.astype(object).where(TABLE.notna(), None).to_numpy().tolist()):
        sheet.append(row)
    book.save(path)
    with pytest.raises(gj.DataError, match="sheets 'Sheet', '2021'"):
        gj.read(path)
    same(gj.read(path, sheet="2021"))
    sheet.merge_cells("A4:A5")
    book.save(path)
    assert gj.read(path, columns=["größe"], line_numbers=True)["id"].to_dict() == {4: "a", 5: "a", 6: "c"}


@pytest.mark.parametrize("name", ["table.ods", "table.xls"])
def test_other_spreadsheets(root, name):
    same(gj.read(root / "fixtures" / name))


def test_parquet_keeps_its_types_and_a_named_index(write, monkeypatch):
    path = write(TABLE.set_index("id").to_parquet(), "data.parquet")
    same(gj.read(path))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match=r'pip install ".\[parquet\]"'):
        gj.read(path)


@pytest.mark.parametrize("name", ["bad.xlsx", "bad.parquet"])
def test_a_file_that_is_not_what_its_name_says(write, name):
    with pytest.raises(gj.DataError, match=name):
        gj.read(write(CLEAN, name))


def test_files_past_the_limits_are_refused(write):
    with pytest.raises(gj.DataError, match="limit is 100,000,000"):
        gj.read(write("," * 20_000 + "a\n" + "a\n" * 20_000))
    with write(b"").open("wb") as file:
        file.truncate(streams.MAX_FILE_MB * 10**6 + 1)
    with pytest.raises(gj.DataError, match="past the limit of 500 MB"):
        gj.read(file.name)


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("1 0.5\n0.5  2 \n", None),
        ("1;0,5\n0,5;2\n", None),
        (",07,8\n07,1,0.5\n8,0.5,2\n", ["07", "8"]),
        ("id,b,a\na,0.5,1\nb,2,0.5\n", ["a", "b"]),
        ('"a" "b"\n"a" 1 0.5\n"b" 0.5 2\n', ["a", "b"]),
        ("a,b\n1,0.5\n0.5,2\n", ["a", "b"]),
    ],
)
def test_a_matrix_keeps_any_labels(write, content, labels):
    matrix = read_context(write(content), "K", None, "utf-8")
    np.testing.assert_array_equal(matrix if labels is None else matrix.loc[labels, labels], [[1, 0.5], [0.5, 2]])
    assert isinstance(matrix, np.ndarray) == (labels is None)


def test_context_reads_trees_pedigrees_and_loadings(write):
    assert read_context(write("[&R] (a:1,b:1);\n"), "tree", None, "utf-8") == "[&R] (a:1,b:1);\n"
    pedigree = read_context(write('"",id,dam,sire\n1,007,NA,0\n2,1.10,007,\n'), "pedigree", None, "utf-8")
    assert pedigree.fillna("").iloc[:, 1:].to_numpy().tolist() == [["007", "", "0"], ["1.10", "007", ""]]
    for pins in ("NA,0\nNA,NA\n1,NA\n", "trait,LV1,LV2\na,,0\nb,,\nc,1,\n"):
        found = read_context(write(pins), "loadings", None, "utf-8")
        np.testing.assert_array_equal(found, [[np.nan, 0], [np.nan, np.nan], [1, np.nan]])


PIECES = [
    *',;\t |"\n\n\r.-(\0',
    "a",
    "b",
    "1",
    "234",
    "NA",
    "e999",
    "TRUE",
    "2020-01-01",
    "1/2/2020",
    "sep=",
    "Total",
    "²",
]


@settings(max_examples=250)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join), st.sampled_from([None, "pedigree", "loadings"]))
def test_any_text_is_read_or_refused(write, text, role):
    for read in (gj.read, lambda path: read_context(path, role, None, "utf-8")):
        try:
            found = read(write(text))
        except gj.DataError:
            continue
        assert isinstance(found, pd.DataFrame | np.ndarray | str)


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.floats(allow_nan=False), st.text('xy,;" \n', min_size=1)), min_size=1, max_size=6),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ",")]),
)
@example([(0.0, '\n";\n;\n;\n')], ("\t", "."))
def test_numbers_and_awkward_labels_come_back_exactly(write, rows, marks):
    assume(not any(label.count(marks[0]) == label.count("\n") > 0 for _, label in rows))  # as stray quotes give
    table = pd.DataFrame([(0.1, "x"), *rows], columns=["value", "label"]).assign(
        label=lambda own: "a" + own.label + "z"
    )
    same(gj.read(write(table.to_csv(index=False, sep=marks[0], decimal=marks[1]))), table)


@pytest.mark.parametrize("row_count", [0, 2000], ids=["in the first rows", "after them"])
@pytest.mark.parametrize(
    ("filler", "cells", "expected"),
    [
        ("1.2", ["1.1", "1.10"], ["1.1", "1.10"]),
        ("-999", ["1.1", "1.10"], ["1.1", "1.10"]),
        ("3", ["7", "007"], ["7", "007"]),
        ("3", ["12", "12.0"], [12, 12]),
        ("3", ["90000000000000001", "90000000000000002"], ["90000000000000001", "90000000000000002"]),
        ("-0.05", ["2.5", "2.50"], [2.5, 2.5]),
        ("-0.05", ["2.5", '"11,9"'], ["2.5", "11,9"]),
        ("wt", ["null", "007"], ["null", "007"]),
    ],
)
def test_distinct_labels_stay_distinct_wherever_they_are(write, row_count, filler, cells, expected):
    text = "".join(f"{cell},1\n" for cell in [filler] * (row_count + 1) + cells)
    assert gj.read(write("v,w\n" + text))["v"].tolist()[-2:] == expected


def test_missing_numbers_match_by_value_and_date_format_settles_dates(write):
    path = write("day,v\n01/02/21,-1.0\n03/02/21,2.5\n")
    assert gj.read(path)["day"].tolist() == ["01/02/21", "03/02/21"]
    table = gj.read(path, missing=-1, date_format="%d/%m/%y")
    assert (table["day"].dt.day.tolist(), table["v"].isna().tolist()) == ([1, 3], [True, False])


def test_a_header_may_end_in_an_empty_field_or_be_absent(write):
    assert list(gj.read(write("id,sire,dam,\nA,S,D,\nB,S,D,died\n"))) == ["id", "sire", "dam", "X4"]
    assert gj.read(write("1,2.5\n3,4.5\n"), header=0).to_dict("list") == {"X1": [1, 3], "X2": [2.5, 4.5]}


def test_a_long_quoted_cell_with_line_ends_keeps_the_line_numbers(write):
    table = gj.read(write('y,note\n1,"' + "a, " * 70_000 + '\nb"\n\n2,c\n'), line_numbers=True)
    assert table["y"].to_dict() == {2: 1, 5: 2}
    assert table["y"].dtype == int


def test_date_format_applies_to_dates_that_look_like_numbers(write):
    table = gj.read(write("day,n\n311219,5\n020120,123456\n"), date_format="%d%m%y")
    assert (table["day"].diff().dt.days[1], table["n"].tolist()) == (2, [5, 123456])


def test_parquet_keeps_large_integers_beside_missing_values(write):
    path, ids = write(b"", "ids.parquet"), [2**63 + 1, None]
    pyarrow.parquet.write_table(pyarrow.table({"id": pyarrow.array(ids, "uint64")}), path)
    assert gj.read(path)["id"][0] == ids[0]
    pd.DataFrame({"id": [10**16 + 1, None], "y": 1}, dtype=object).to_parquet(path)
    assert gj.read(path)["id"][0] == 10**16 + 1
