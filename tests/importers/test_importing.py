"""Importing cases from tables: CSV and TSV as people save them, JSON, and tt-metal's vector files."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cclsweep.cases.registry import built_in, parse_field
from cclsweep.errors import SweepError
from cclsweep.importers import tables
from cclsweep.importers.files import cases_in, read_cases
from cclsweep.machines.machine import T3000
from cclsweep.space.values import show
from support import EMULATOR

CLEAN = 'op,shape,dim,dtype,mesh\nall_gather,"1,1,32,64",3,bfloat16,1x8\nline_all_gather,"64,96",-1,bfloat8_b,\n'
WANTED = [
    {"op": "all_gather", "mesh": "1x8", "shape": (1, 1, 32, 64), "dim": 3, "dtype": "bfloat16"},
    {"op": "line_all_gather", "shape": (64, 96), "dim": -1, "dtype": "bfloat8_b"},
]
UNQUOTED = CLEAN.replace('"1,1,32,64"', "1x1x32x64").replace('"64,96"', "64x96")


def read(data, **options):
    return cases_in(tables.read_bytes(data.encode() if isinstance(data, str) else data), **options).distinct


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        ("Caf\xe9 shapes\n" + CLEAN).encode("cp1252"),
        UNQUOTED.replace("x", "\u00d7").encode("cp1252"),
        CLEAN.replace("-1", "\u22121"),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", ",,\n,,,,\n")),
        *(UNQUOTED.replace(",", delimiter) for delimiter in (";", "\t", " , ", "|")),
        "sep=;\nShapes, by model\n\n" + UNQUOTED.replace(",", ";"),
        CLEAN.upper(),
        CLEAN + CLEAN,
        CLEAN.replace('"1,1,32,64"', "[1, 1, 32, 64]").replace('"64,96"', '"torch.Size([64, 96])"'),
        CLEAN.replace(",3,", ",3.0,").replace("-1", "\u22121").replace("1x8", "1 \u00d7 8"),
        CLEAN.replace("bfloat16", "ttnn.bfloat16").replace("bfloat8_b", "DataType.BFLOAT8_B"),
        CLEAN.replace("op,shape,dim,dtype,mesh", "Operation,Input Shape,dim,input_dtype,num_devices").replace(
            "1x8", "8"
        ),
        "\n".join(map(json.dumps, WANTED)) + "\n\n",
        json.dumps(WANTED, indent=2).encode("utf-16"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_cases(data):
    assert read(data) == WANTED


GRID = [{"start": {"x": 0, "y": 0}, "end": {"x": 3, "y": 0}}]
TT_METAL = {
    "num_devices": 4,
    "input_shape": [1, 1, 32, 128],
    "input_shard_shape": [32, 32],
    "shard_grid": {"type": "ttnn._ttnn.tensor.CoreRangeSet", "data": GRID},
    "tensor_layout": "Layout.TILE",
    "orientation": "ShardOrientation.COL_MAJOR",
    "tensor_mem_layout": "TensorMemoryLayout.WIDTH_SHARDED",
    "mem_config": {"type": "MemoryConfig", "data": json.dumps({"buffer_type": 1, "memory_layout": 3})},
    "topology": "Topology.Linear",
    "cluster_axis": None,
    "sweep_name": "ccl.generality.all_gather",
    "validity": "VectorValidity.VALID",
    "traced_source": [],
}


@pytest.mark.parametrize(
    "vector", [TT_METAL, {name: str(value) if name != "mem_config" else value for name, value in TT_METAL.items()}]
)
def test_both_forms_of_tt_metals_vector_files(vector):
    assert read(json.dumps({"suite": {"abc": vector}})) == [
        {
            "op": "line_all_gather",
            "mesh": "1x4",
            "topology": "line",
            "shape": (1, 1, 32, 128),
            "layout": "tile",
            "buffer": "l1",
        }
        | {"memory_layout": "width", "shard_shape": (32, 32), "shard_grid": "0,0-3,0", "orientation": "col"}
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            "title\n" + CLEAN.replace("bfloat8_b", "bfloat8"),
            "row 4, column 'dtype'.*nearest valid value is 'bfloat8_b'",
        ),
        (CLEAN.replace(",3,", ",3.5,"), "row 2, column 'dim'.*nearest valid value is '3'"),
        (CLEAN.replace("64,96", "32,1,024"), "row 3, column 'shape'.*thousands"),
        (CLEAN.replace("64,96", "__import__('os').abort()"), "row 3, column 'shape'"),
        (CLEAN.replace('"1,1,32,64"', "1,1,32,64"), "row 2 has 8 cells, and the header has 5"),
        (CLEAN.replace("dtype", "dtpye"), "unknown column 'dtpye'. Did you mean 'dtype'.*--ignore-column"),
        (CLEAN.replace("mesh", "dim"), "the column 'dim' twice"),
        ("op,shape,mesh,num_devices\nall_gather,32x32,1x8,4", "4 does not agree with mesh=1x8"),
        ("shape,input_shape,op\n32x32,32x64,all_gather", "row 2, column 'input_shape'.*another says 32,32"),
        ("shape\n32x32", "row 2, column 'op'.*--op"),
        ("op,shape\n", "no cases"),
        ("just some words", "header"),
        ('{"op": "all_gather", "shape": [32, 32]}\n{"op": oops}', "line 2: bad JSON.*near.*oops"),
        ('{"op": "all_gather", "shape": [32, 32], "dim": NaN}', "row 1, column 'dim': 'nan' is not"),
        ('{"dim": ' + "9" * 5000 + "}", "line 1: bad JSON: a number has more than 2,000 digits"),
        ('{"dim": 1e99999999999999999999}', "line 1: bad JSON.*out of range"),
        ('{"notes": "\\udc00"}', "line 1: bad JSON.*out of range"),
        ('{"dim": 1, "dim": 2}', "'dim' is given twice"),
        ("[" * 100_000, "nested more than 16 deep"),
        (b"op,shape\n\x81", "as UTF-8"),
        (b"op,shape\n\x81\n", "not text.*Save it as UTF-8"),
        ("op,shape\n" + "all_gather,32x32\n" * 100_001, "more than 100,000 rows"),
    ],
    ids=lambda each: str(each)[-30:],
)
def test_a_bad_or_ambiguous_file_is_refused_with_its_place(data, message):
    with pytest.raises(SweepError, match=message):
        read(data)


@pytest.mark.parametrize(
    "table",
    [
        'op,shape,notes\nall_gather,32x32,"from llama\nall_gather,32x64,\nall_gather,32x96,\n',
        'op,shape,notes\nall_gather,32x32,"from llama\nall_gather,"32,64",\nall_gather,"32,96",\n',
        'op,shape\nall_gather,"1,1,32,6',
    ],
    ids=["never closed", "closed by the next cell", "cut short"],
)
def test_an_unclosed_quote_is_refused_with_its_row(table):
    with pytest.raises(SweepError, match=r"row 2 has a quote .* not closed"):
        read(table)


@pytest.mark.parametrize(
    "table",
    [
        'op,shape,notes\nall_gather,32x32,llama\nall_gather,32x64,"\nall_gather,32x96,"\n',
        'op;shape;notes;owner\nall_gather;32x32;llama\nall_gather;[32, 64];"\nall_gather;"32,96";"\n',
        'notes,op,shape\nllama,all_gather,32x32\n",all_gather,32x64\n",all_gather,32x96\n',
    ],
)
def test_ditto_marks_are_refused_with_their_row(table):
    with pytest.raises(SweepError, match=r"row 3 has a quote .* ditto mark"):
        read(table)


def test_a_note_may_span_lines_and_hold_quotes():
    table = 'op,shape,notes\nall_gather,32x32,"slow, ""big""\nsee llama, mixtral, qwen"\nall_gather,32x64,a 19" rack'
    assert [case["shape"] for case in read(table)] == [(32, 32), (32, 64)]


@pytest.mark.parametrize(
    "shape", ['"[1, 1, 32, 7,168]"', "[1, 1, 32, 7,168]", "torch.Size([7,168, 32])", '"32 7,168"', '"32*7,168"']
)
def test_a_comma_that_may_group_thousands_is_refused(shape):
    with pytest.raises(SweepError, match=r"row 2, column 'shape'.*7,168 may be one size.*thousands"):
        read(f"op,shape\nall_gather,{shape}")


@pytest.mark.parametrize("shape", ['"32,7,168"', "[32,7,168]", "[32, 7, 168]", '"[ 32,7,168 ]"', "[32 , 7 , 168]"])
def test_commas_that_are_all_alike_do_not_group_thousands(shape):
    assert read(f"op,shape\nall_gather,{shape}")[0]["shape"] == (32, 7, 168)


def test_a_workbook_is_refused_by_name(tmp_path):
    (tmp_path / "book").write_bytes(b"PK\x03\x04")
    with pytest.raises(SweepError, match="Save the sheet as CSV"):
        read_cases(tmp_path / "book", (), None, None, T3000)


@pytest.mark.parametrize("heading", ["notes", "Comment", "model", "owner", "layer", "description", "REMARKS:"])
def test_a_column_of_remarks_is_skipped(heading):
    cases = cases_in(tables.read_bytes(f"op,{heading},shape\nall_gather,yes,32x32\nall_gather,,32x64".encode()))
    assert (cases.remarks, len(cases.distinct)) == ([heading], 2)


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        *((heading, "1") for heading in ("dmi", "lnks", "gather_dim", "Num Chips", "outputShape", "topolgy", "")),
        ("format", "bfloat8_b"),
        ("where", "L1"),
        ("system", "2x4"),
        ("JIRA", "CCL-12"),
        ("Model name", "llama"),
    ],
)
def test_any_other_column_is_refused_until_it_is_ignored(heading, cell):
    table = f"op,{heading},shape\nall_gather,{cell},32x32"
    name = heading or "column 2"
    with pytest.raises(SweepError, match=f"unknown column.*--ignore-column '{name}'"):
        read(table)
    assert read(table, ignored=[name]) == [{"op": "all_gather", "shape": (32, 32)}]


@pytest.mark.parametrize("name", ["activation", "layer"])
def test_a_parameter_of_tt_metals_is_never_a_remark(name):
    with pytest.raises(SweepError, match=f"unknown column '{name}'"):
        read(json.dumps({"suite": {"abc": TT_METAL | {name: "LoFi"}}}))


@pytest.mark.parametrize(
    ("table", "skipped"),
    [
        (",op,shape\n0,all_gather,32x32\n1,all_gather,32x64", ["column 1"]),
        (",Unnamed: 0,op,shape\n0,7,all_gather,32x32\n1,2,all_gather,32x64", ["column 1", "Unnamed: 0"]),
    ],
)
def test_pandas_index_is_skipped(table, skipped):
    cases = cases_in(tables.read_bytes(table.encode()))
    assert cases.distinct == [{"op": "all_gather", "shape": (32, 32)}, {"op": "all_gather", "shape": (32, 64)}]
    assert sorted(cases.remarks) == sorted(skipped)


@pytest.mark.parametrize("cells", [("3", "3"), ("ring", "line"), ("0", "")])
def test_a_first_column_that_is_unlike_pandas_index_is_refused(cells):
    with pytest.raises(SweepError, match="unknown column 'column 1'"):
        read(",op,shape\n{},all_gather,32x32\n{},all_gather,32x64".format(*cells))


def test_the_mesh_option_is_for_rows_that_name_none():
    assert [case["mesh"] for case in read(CLEAN, default_mesh="2x4")] == ["1x8", "2x4"]


def test_an_imported_suite_is_marked_and_run_like_any_other_and_survives(project):
    project.write("a.csv", "shape;links;dtpye;notes\n1x1x32x64;1;;decode\n1x1x32x64;2;;slow\n")
    options = ("import", "a.csv", "--suite", "models2", "--op", "all_gather")
    assert "Nothing was imported" in project.error(*options)
    assert not (project.path / "vectors").exists()
    done = project(*options, "--ignore-column", "dtpye", "--json")
    assert re.search("Warning: skipped 1 column .*: 'notes'", done.stderr)
    (made,) = json.loads(done.stdout)
    assert (made["total"], made["reasons"]) == (2, {"8 devices with 2 links are not supported on T3000 devices": 1})
    project.write("a.csv", "shape\nnonsense")
    project.error(*options)
    project("generate", "imported", "--force")
    assert project.json("generate", "--suite", "models2", "--machine", "galaxy")[0]["runnable"] == 2
    assert project.json("run", "--suite", "models2", *EMULATOR)["counts"] == {"pass": 1}
    tried = project.json(
        "try", "ALL_GATHER", "input_shape=[1,", "1,", "32,", "64]", "num_links=1.0", "dtype=ttnn.bfloat16", *EMULATOR
    )
    assert tried["vector"] == project.results()[0]["vector_id"]


spellings = (
    st.text()
    | st.text("0123456789,x-.[]() e+", max_size=14)
    | st.floats()
    | st.lists(st.integers(-1, 2**32), max_size=6)
)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | spellings,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["type", "data", "start", "x", "buffer_type", "memory_layout", "shard_spec", "grid"]), inner
        )
    ),
    max_leaves=8,
)


@given(st.sampled_from(list(built_in().fields)), spellings)
def test_a_field_is_refused_or_is_read_the_same_when_shown(name, spelling):
    try:
        value = parse_field(name, spelling)
    except SweepError as error:
        assert str(error)
    else:
        assert parse_field(name, show(value)) == value


@given(
    st.binary()
    | st.tuples(st.integers(0, len(CLEAN)), st.text(max_size=6)).map(
        lambda cut: CLEAN[: cut[0]] + cut[1] + CLEAN[cut[0] + 1 :]
    )
    | st.dictionaries(st.sampled_from(list(TT_METAL)), json_values, max_size=2).map(
        lambda some: json.dumps(TT_METAL | some)
    )
)
def test_any_file_gives_cases_or_a_message(data):
    try:
        found = read(data)
    except SweepError as error:
        assert str(error)
    else:
        assert all({"op", "shape"} <= set(case) <= set(built_in().fields) for case in found)
