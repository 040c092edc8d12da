"""The columns of `sweep results`."""

import io

import pytest
from made_up import add_run, result

from cclsweep.render import rows
from cclsweep.store.nights import Night
from cclsweep.store.results import ResultStore

RELEASED = (
    "run,module,suite,vector_id,params,status,message,signature,target,host,duration_s,perf,call,flag,machine,ttnn,"
    "started,ttnn_commit,known,ran_as,sfpi,ttsim"
)


@pytest.fixture
def lines():
    """A function that returns the lines of one failure in some format."""

    def write(form):
        out = io.StringIO()
        rows.WRITERS[form](rows.rows_of(store, Night([run])), out)
        return out.getvalue().splitlines()

    with ResultStore(None) as store:
        run = add_run(store, [result(1, "error")], tag="monday")
        yield write


def test_the_columns_keep_their_keys_and_order(lines):
    assert lines("csv")[0].startswith(RELEASED)
    assert [column.key for column in rows.COLUMNS[:24]] == [
        *RELEASED.split(",")[:20],
        "attempts",
        "after",
        "sfpi",
        "ttsim",
    ]
    assert lines("table") == [
        "run   vector_id         status        target         time  suite                         params, and message",
        "1     0000000000000001  error         emulator          -  m.s                           x=1  -- it broke",
    ]


def test_one_declaration_adds_a_column_to_every_format(lines, monkeypatch):
    column = rows.Column("night", lambda result, run: run.tag, rows.InTable(15, "<8"))
    monkeypatch.setattr(rows, "COLUMNS", [*rows.COLUMNS, column])
    assert lines("jsonl")[0].endswith('"night": "monday"}')
    assert [line.rpartition(",")[2] for line in lines("csv")] == ["night", "monday"]
    assert [line.split()[1] for line in lines("table")] == ["night", "monday"]
