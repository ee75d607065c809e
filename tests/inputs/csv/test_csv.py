import bz2
import gzip
import io
import lzma
import re
import zipfile

import pyarrow as pa
import pytest

from preshuffle import DataError, UsageError
from preshuffle.options import flag
from tests.layouts import found_in
from tests.quick_read import read, save

CLEAN = 'id,name,price\n1,Zoë,1.5\n2,"a, ""b""",2.25\n3,€,\n'
ROWS = [
    {"id": 1, "name": "Zoë", "price": 1.5},
    {"id": 2, "name": 'a, "b"', "price": 2.25},
    {"id": 3, "name": "€", "price": None},
]


def separated(mark):
    return CLEAN.replace(", ", "\0").replace(",", mark).replace("\0", ", ")


def zipped(*contents):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for number, content in enumerate(contents):
            archive.writestr(zipfile.ZipInfo(f"{number}.csv"), content)
    return file.getvalue()


SAVED = {
    "clean": CLEAN,
    "semicolons": separated(";"),
    "tabs": separated("\t"),
    "bars": separated("|"),
    "decimal commas": separated(";").replace(".", ","),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n  \n,,\n\n"),
    "title": "Prices\n" + CLEAN,
    "title and blank": "Prices, May 2024\n\n" + CLEAN,
    "padded title": "Prices,,\n,,\n" + CLEAN,
    "title with a quote": '"Best" prices\n' + CLEAN,
    "export details": "By:,me\nOn:,Monday\n\n" + CLEAN,
    "comments": "# made by a, b, c\n# on Monday\n" + CLEAN,
    "sep line": "sep=;\n" + separated(";"),
    "spaces around names": CLEAN.replace("id,name,price", " id ,name , price"),
    "spaces after commas": separated(", "),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "trailing commas below the header": CLEAN.replace("\n", ",\n").replace("price,", "price"),
    "all quoted": '"id","name","price"\n"1","Zoë","1.5"\n"2","a, ""b""","2.25"\n"3","€",""\n',
    "gzip": gzip.compress(CLEAN.encode()),
    "padded gzip": gzip.compress(CLEAN.encode()) + bytes(99),
    "joined gzips": b"".join(gzip.compress(x.encode()) for x in (CLEAN[:20], "", CLEAN[20:])),
    "bz2": bz2.compress(CLEAN.encode()),
    "joined bz2s": b"".join(bz2.compress(x.encode()) for x in (CLEAN[:20], "", CLEAN[20:])),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "lz4": pa.compress(CLEAN.encode(), "lz4", asbytes=True),
    "zip": zipped(CLEAN),
}


@pytest.fixture
def csv(tmp_path):
    return lambda content, **options: read(save(tmp_path / "in.csv", content), **options)


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it(csv, how, either_path):
    assert csv(SAVED[how]).rows == ROWS


@pytest.mark.parametrize("how", ["clean", "tabs", "gzip"])
def test_the_content_tells_the_format_without_a_suffix(tmp_path, how):
    assert read(save(tmp_path / "part-00000", SAVED[how])).rows == ROWS


@pytest.mark.parametrize(
    ("how", "warning"),
    [
        ("title", "the header is taken to be line 2"),
        ("blank rows", "line 4 and any other row of bare delimiters"),
    ],
)
def test_what_is_skipped_or_guessed_is_told(csv, how, warning):
    assert warning in csv(SAVED[how]).warnings
    assert csv(CLEAN).warnings == ""


@pytest.mark.parametrize("last", ["Total,3", '"Grand total:","3 kg"', "SUM,"])
@pytest.mark.parametrize("end", ["", "\n", "\n" * 200])
def test_a_last_row_of_totals_is_a_bad_record(csv, last, end):
    text = f"a,b\nx,1\ny,2\n{last}{end}"
    with pytest.raises(DataError, match=r"(?s)line 4: .*totals.*--types a=text.*--max-bad-records"):
        csv(text)
    assert csv(text, max_bad_records=1).rows == [{"a": "x", "b": 1}, {"a": "y", "b": 2}]
    assert len(csv(text, types="a=text,b=text").rows) == 3


@pytest.mark.parametrize(
    "rows",
    ["total,2\n" + "\n" * 99 + "y,3\n", "x,un\nsum,la somme\n", 'x,1\n"Total, utter rubbish",0\n'],
)
def test_the_word_total_elsewhere_is_data(csv, rows):
    result = csv(f"a,b\n{rows}")
    assert (len(result.rows), result.warnings) == (2, "")


def test_a_table_above_the_table_is_not_skipped_as_its_title(csv):
    text = "id,age\n1,30\n2,40\n\n" + CLEAN
    with pytest.raises(DataError, match=r"two tables, from line 1 and from line 5.\n.*--header 5"):
        csv(text)
    assert csv(text, header=5).rows == ROWS


def test_quoted_line_ends_stay_and_later_lines_are_still_counted(csv):
    text = 'a,b\n1,"x\r\ny\n\nz"\n2,5" disk\n'
    assert csv(text).column("b") == ["x\r\ny\n\nz", '5" disk']
    with pytest.raises(DataError, match=r"in\.csv, line 7: the row is ragged"):
        csv(text + "3\n")


@pytest.mark.parametrize(
    ("text", "cause", "flag", "options", "rows"),
    [
        ("1,x\n2,y\n", "no header", "--header none", {"header": "none"},
         [{"column_1": 1, "column_2": "x"}, {"column_1": 2, "column_2": "y"}]),
        ("ham,hi\nham,yo\nham,oh\n", "no header", "--column-names", {"column_names": "a,b"},
         [{"a": "ham", "b": x} for x in ("hi", "yo", "oh")]),
        ("land,2020\nx,1\n", "no header", "--header 1", {"header": 1}, [{"land": "x", "2020": 1}]),
        ("a,a\n1,2\n", "duplicate", "--column-names a,b,c --header 1",
         {"column_names": "a,b", "header": 1}, [{"a": 1, "b": 2}]),
        ('a,b\n1,"x\n2,y\n', "line 2: a stray quote", "--quote none", {"quote": "none"},
         [{"a": 1, "b": '"x'}, {"a": 2, "b": "y"}]),
        ('a,b\n1,"x" y\n', "line 2: a stray quote", "--quote none", {"quote": "none"},
         [{"a": 1, "b": '"x" y'}]),
        ('a,b\n1,"x \\"y\\", \\\\"\n', "line 2: a stray quote", "--quote backslash",
         {"quote": "backslash"}, [{"a": 1, "b": 'x "y", \\'}]),
        ("a,b\n1,x\n2\n", "line 3: the row is ragged", "--pad", {"pad": True},
         [{"a": 1, "b": "x"}, {"a": 2, "b": None}]),
        ("a\nx,y\n", "line 2: the row is ragged", "--delimiter", {"delimiter": "tab"},
         [{"a": "x,y"}]),
        ("G,,H,\na,b,c,d\n1,2,3,4\n", "two rows", "--header 2", {"header": 2},
         [{"a": 1, "b": 2, "c": 3, "d": 4}]),
        ('a,b\n"1,234",x\n', "'1,234' in .*line 2", "--decimal point", {"decimal": "point"},
         [{"a": 1234, "b": "x"}]),
        ("a;b\n1,250;x\n", "'1,250' in .*line 2", "--decimal comma", {"decimal": "comma"},
         [{"a": 1.25, "b": "x"}]),
        ("a,b\n1,、\n".encode("shift-jis"), "line 2: it has bytes", "--encoding",
         {"encoding": "shift-jis"}, [{"a": 1, "b": "、"}]),
    ],
)  # fmt: skip
def test_an_ambiguity_names_the_flag_that_settles_it(csv, text, cause, flag, options, rows):
    with pytest.raises(DataError, match=f"(?s){cause}.*{flag}"):
        csv(text)
    assert csv(text, **options).rows == rows


def test_two_stray_quotes_do_not_merge_rows_silently(csv):
    text = 'a,b\n1,"x\n2,y\n3,5"\n4,z\n'
    with pytest.raises(DataError, match="line 2: quotes make one row of several lines"):
        csv(text, max_bad_records=9)
    assert csv(text, quote='"').column("b") == ["x\n2,y\n3,5", "z"]
    assert csv(text, quote="none").column("a") == [1, 2, 3, 4]


def test_prose_with_a_comma_and_a_line_end_is_no_merged_row(csv):
    assert csv('text,label\n"Well, it broke.\nHelp!",faults\nHello,greetings\n').warnings == ""
    assert csv('text,label\n"1,000 or 2,000\nor\nnone",sums\nHello,greetings\n').warnings == ""
    with pytest.raises(DataError, match="quotes make one row"):
        csv('text,label\n"Broke, faults\nHelp", pleas\nHi, x\n')


def test_a_file_that_needs_its_quotes_keeps_a_cell_of_several_lines(csv):
    result = csv('text,label\n"Hi, you",greetings\n"It cost 1,000\nHelp",faults\n')
    assert result.column("text") == ["Hi, you", "It cost 1,000\nHelp"]


@pytest.mark.parametrize(
    "first",
    [
        "What a fine film,positive",
        "Alice,Oslo",
        "img/cat.jpg,cat",
        "The label fell off,bad",
        "猫,動物",
    ],
)
def test_a_first_row_of_text_is_not_lost_silently(csv, first):
    text = f"{first}\nDull and long,negative\n"
    with pytest.raises(DataError, match=r"line 1: nothing tells .*\n.*--column-names.*--header 1"):
        csv(text)
    assert list(csv(text, header=1).kinds) == sorted(first.split(","))
    assert len(csv(text, column_names="a,b").rows) == 2


@pytest.mark.parametrize(
    "header", ["text,label", "reviewText,Stars given", "sentence1,gold", "a,b", "Questions,Answers"]
)
def test_usual_names_above_text_are_a_header(csv, header):
    assert csv(f"{header}\nDull and long,negative\n").warnings == ""


@pytest.mark.parametrize(
    ("header", "row", "options", "count"),
    [
        ("en,fr", "Room {0} is free.,La salle {0} est libre.", {}, 20),
        ("tree,soil", "oak{0},clay", {}, 20),
        ("tree,soil", "oak{0},clay", {"class_by": "Soil"}, 1),
        (",tree", "{0},oak{0}", {}, 1),
    ],
)
def test_other_names_are_a_header_if_the_rows_or_a_flag_show_it(csv, header, row, options, count):
    result = csv("\n".join([header, *map(row.format, range(count))]), **options)
    assert (len(result.rows), result.warnings) == (count, "")


@pytest.mark.parametrize(
    "row",
    ["name_{0},town_{0}", "Ann{1},Rio{1}", "It is{1}.,C'est{1}.", "what is your{1} name,Rio{2}"],
)
def test_many_rows_do_not_make_a_header_of_one_like_them(csv, row):
    with pytest.raises(DataError, match="--column-names"):
        csv("\n".join(row.format(n, "a" * n, "a" * (n > 0)) for n in range(30)))


@pytest.mark.parametrize(
    ("name", "content", "options", "unused"),
    [
        ("in.txt", "text\nHi\n", {"input_format": "text"}, {"header": 1}),
        ("in.jsonl", '{"a": 1}\n', {}, {"delimiter": ";"}),
        ("in.jsonl", '{"a": 1}\n', {}, {"quote": "none"}),
        ("in.jsonl", '{"a": 1}\n', {}, {"column_names": "b"}),
        ("in.jsonl", '{"a": 1}\n', {"format": "jsonl"}, {"column_names": "b"}),
        ("in.csv", CLEAN, {}, {"json_rows": "keys"}),
    ],
)
def test_a_flag_that_no_source_would_obey_is_refused(tmp_path, name, content, options, unused):
    path = save(tmp_path / name, content)
    with pytest.raises(UsageError, match=f"{flag(*unused)} does not apply to .*\nLeave it out"):
        found_in(path, **options, **unused)
    assert found_in(path, **options).rows


def test_a_shard_with_only_its_header_is_no_doubt(tmp_path):
    save(tmp_path / "in/1.csv", "tree,height\noak,3\n")
    save(tmp_path / "in/2.csv", "tree,height\n")
    assert read(tmp_path / "in").rows == [{"tree": "oak", "height": 3}]


def test_a_flag_needs_only_one_source_to_obey_it(tmp_path):
    paths = [save(tmp_path / "a.jsonl", '{"a": 1}\n'), save(tmp_path / "b.csv", "2\n")]
    assert read(paths, column_names="a", delimiter=";").column("a") == [1, 2]


def test_a_stray_quote_costs_only_its_own_line(csv):
    result = csv('a,b\n1,"x\n2,y\n3,"z"\n4,w,w\na,b\n5,v\n', max_bad_records=3)
    assert (result.column("a"), result.inputs.rejected) == ([2, 3, 5], 3)


def test_a_damaged_line_is_a_bad_record(csv):
    text = b"a,b\n1,caf\xe9\n" + b"2,x\n" * 9 + "3,é\n".encode()
    with pytest.raises(DataError, match="line 2: it has bytes that are not valid"):
        csv(text)
    assert csv(text, max_bad_records=1).column("b") == ["x"] * 9 + ["é"]


@pytest.mark.parametrize("name", ["in.csv", "in.txt", "part-00000"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-32"])
def test_any_other_encoding_than_utf8_must_be_named(tmp_path, name, pack, encoding):
    path = save(tmp_path / name, pack(CLEAN.encode(encoding)))
    with pytest.raises(DataError, match="--encoding"):
        read(path)
    assert read(path, encoding=encoding).rows == ROWS


@pytest.mark.parametrize("text", ["слово,n\nx,1\n", "word,n\nлюди,1\n"])
def test_cyrillic_is_never_garbled(csv, text):
    with pytest.raises(DataError, match="--encoding"):
        csv(text.encode("cp1251"))
    assert csv(text.encode("cp1251"), encoding="cp1251").rows == csv(text).rows


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["имя,n\nx,1\n", "一,n\nx,1\n", "名前\nx\n", "名前\r\nx\r\n"])
def test_utf16_that_starts_beyond_latin_needs_its_encoding_named(csv, text, encoding):
    with pytest.raises(DataError, match="--encoding"):
        csv(text.encode(encoding))
    assert csv(text.encode(encoding), encoding=encoding, header=1).rows == csv(text, header=1).rows


def test_utf16_that_is_cut_off_is_refused(csv):
    with pytest.raises(DataError, match="not valid utf-16"):
        csv(CLEAN.encode("utf-16")[:-1], encoding="utf-16")


def test_bytes_outside_a_named_encoding_cost_only_their_row(csv):
    text = "a,b\n1,猫\n".encode("shift-jis") + b"2,\x81\n3,x\n"
    assert csv(text, encoding="shift-jis", max_bad_records=1).column("b") == ["猫", "x"]


def test_a_column_without_a_name_is_kept_if_it_has_values(csv):
    assert csv(",a\n0,x\n1,y\n").rows == [{"column_1": 0, "a": "x"}, {"column_1": 1, "a": "y"}]


def test_files_may_differ_in_dialect_order_and_letter_case(tmp_path):
    save(tmp_path / "in/1.csv", "Label,x\na,1.5\n")
    save(tmp_path / "in/2.csv", "X;LABEL\n2,5; b \n")
    save(tmp_path / "in/3.csv", "")
    save(tmp_path / "in/README.md", "About these files, " * 100)
    result = read(tmp_path / "in", class_by="label")
    assert result.rows == [{"label": "a", "x": 1.5}, {"label": "b", "x": 2.5}]


def test_a_file_that_lacks_a_column_is_named(tmp_path):
    save(tmp_path / "in/1.csv", "a,b\n1,2\n")
    save(tmp_path / "in/2.csv", "a,c\n3,4\n")
    result = read(tmp_path / "in")
    assert re.search(r"'b' is in \S*1.csv, but not in \S*2.csv", result.warnings)
    assert result.rows == [{"a": 1, "b": 2, "c": None}, {"a": 3, "b": None, "c": 4}]
    assert read(tmp_path / "in", columns="a").rows == [{"a": 1}, {"a": 3}]
    assert read(tmp_path / "in", pad=True).warnings == ""


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "is empty"),
        (b"\0\1\2,\3\n" * 9, "is not text"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut off"),
        (pa.compress(CLEAN.encode(), "zstd", asbytes=True)[:-5], "cut off"),
        *((SAVED[how][:-6], "cut off") for how in ("bz2", "xz", "lz4", "zip")),
        (gzip.compress(CLEAN.encode(), mtime=0) + b"more", "compressed data is corrupt"),
        (zipped(CLEAN, CLEAN), "unpack the archive"),
        ('"a,b\n1,2\n', "header has a stray quote"),
        ("a" + "," * 100_000 + "\n", "more than 100,000 columns"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_is_no_table_is_refused(csv, content, message):
    with pytest.raises(DataError, match=message):
        csv(content)


def test_the_length_of_a_row_is_limited(csv):
    text = "a,b\n1,x\n2," + "y" * 2000 + "\n"
    assert len(csv(text).rows) == 2
    with pytest.raises(DataError, match=r"(?s)line 3: .*longer than 1,000 .*--max-record-size"):
        csv(text, max_record_size=1000)
    unclosed = csv('a,b\n1,"x\n' + "2,y\n" * 30, max_record_size=100, max_bad_records=1)
    assert unclosed.column("a") == [2] * 30


@pytest.mark.parametrize(
    "options",
    [{"delimiter": "ab"}, {"header": 0}, {"encoding": "hex"}, {"types": "a"}, {"types": "a=date"}],
)
def test_wrong_flags_are_refused(csv, options):
    with pytest.raises(UsageError, match=f"--{next(iter(options))} cannot be"):
        csv(CLEAN, **options)
