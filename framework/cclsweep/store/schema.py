"""The format of results.db, as the steps that lead from an empty file to the latest one.

A new file takes every step, and an older one those that it lacks. A released step is never edited or renamed, and uses
nothing of the records, which go on changing. To change a format, add a step.
"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from cclsweep.store.database import Format
from cclsweep.store.vector_schema import named_notes, run_statements

if TYPE_CHECKING:
    from sqlite_utils import Database


# A query must repeat these very words to use the index that has them.
NOT_PLAINLY_GOOD = "status NOT IN ('pass', 'accepted', 'rejected', 'xfail', 'unsupported')"


def create_result_store(db: Database) -> None:
    run_statements(
        db,
        """
        CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT, uid TEXT UNIQUE, kind TEXT, target TEXT, machine TEXT, host TEXT,
            started REAL, finished REAL, stopped TEXT, request TEXT, scope TEXT, plan_key TEXT, shard TEXT,
            parts TEXT, suites TEXT, environment TEXT, environment_hash TEXT, versions TEXT, pin TEXT
        );
        CREATE TABLE results (
            run INTEGER REFERENCES runs (id), module TEXT, suite TEXT, vector_id TEXT, params TEXT, status TEXT,
            message TEXT, signature TEXT, target TEXT, host TEXT, duration_s REAL, perf TEXT, started REAL,
            call TEXT, flag TEXT, worker TEXT, attempts TEXT, UNIQUE (run, vector_id, module, suite)
        );
        CREATE INDEX results_by_status ON results (run, status);
        CREATE TABLE plan (
            run INTEGER, phase INTEGER, last_run REAL, slice INTEGER, worker_group INTEGER, position INTEGER,
            module TEXT, suite TEXT, vector INTEGER, PRIMARY KEY (run, phase, last_run, slice, worker_group, position)
        ) WITHOUT ROWID;
        CREATE TABLE pruned_turns (
            target TEXT, machine TEXT, module TEXT, vector_id TEXT, started REAL, status TEXT, duration_s REAL,
            PRIMARY KEY (target, machine, module, vector_id)
        ) WITHOUT ROWID
        """,
    )


def add_nights(db: Database) -> None:
    """Format 2 groups runs into nights, orders them with no clock, and keeps what each suite declared."""
    run_statements(
        db,
        """
        ALTER TABLE runs ADD COLUMN night TEXT NOT NULL DEFAULT '';
        ALTER TABLE runs ADD COLUMN sequence INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE runs ADD COLUMN origin TEXT NOT NULL DEFAULT '';
        ALTER TABLE runs ADD COLUMN put_off TEXT NOT NULL DEFAULT '[]';
        ALTER TABLE results ADD COLUMN known TEXT;
        ALTER TABLE results ADD COLUMN ran_as TEXT;
        ALTER TABLE results ADD COLUMN after TEXT;
        ALTER TABLE results ADD COLUMN point TEXT;
        CREATE TABLE inventories (key TEXT, part INTEGER, marks TEXT, ids BLOB, codes BLOB, PRIMARY KEY (key, part));
        CREATE TABLE pruned_runs (uid TEXT PRIMARY KEY, night TEXT, whole INTEGER);
        DROP TABLE plan
        """,
    )
    query = "SELECT uid, kind, request, parts, suites FROM runs ORDER BY started, id"
    runs = [(uid, kind, *map(json.loads, texts)) for uid, kind, *texts in db.execute(query).fetchall()]
    joined_in = {part["uid"]: uid for uid, _, _, parts, _ in runs for part in parts.values()}
    for sequence, (uid, kind, request, _, suites) in enumerate(runs, 1):
        night = f"tag:{request['tag']}" if request.get("tag") else joined_in.get(uid, uid)
        is_rerun = kind == "run" and any(map(request.get, ("vectors", "failed", "replay")))
        counts = json.dumps([{"source": "", "inventory": ""} | suite for suite in suites])
        db.execute(
            "UPDATE runs SET night = ?, sequence = ?, kind = ?, suites = ? WHERE uid = ?",
            [night, sequence, "rerun" if is_rerun else kind, counts, uid],
        )
    _keep_every_turn(db)


def _keep_every_turn(db: Database) -> None:
    """Makes the file keep each vector's last turn as results come, so that planning need not read all of history."""
    keep = """INSERT INTO turns SELECT runs.target, machine, {0}.module, {0}.vector_id, runs.started, {0}.status,
              {0}.duration_s FROM runs {1} WHERE runs.id = {0}.run AND {0}.status != 'not_run'
              AND kind IN ('run', 'rerun')
              ON CONFLICT (target, machine, module, vector_id) DO UPDATE SET started = excluded.started,
              status = excluded.status, duration_s = excluded.duration_s WHERE excluded.started >= turns.started"""
    db.execute("ALTER TABLE pruned_turns RENAME TO turns")
    db.execute(keep.format("results", ", results"))
    db.execute(f"CREATE TRIGGER keep_turn AFTER INSERT ON results BEGIN {keep.format('new', '')}; END")
    db.execute(f"CREATE INDEX turns_that_may_have_failed ON turns (target, machine, module) WHERE {NOT_PLAINLY_GOOD}")


def split_requests(db: Database) -> None:
    """Format 3 keeps a run's selection and its settings apart, with its fingerprint. No run holds several shards."""
    cursor = db.execute("SELECT * FROM runs ORDER BY id")
    names = [column[0] for column in cursor.description]
    runs = [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
    (trigger,) = db.execute("SELECT sql FROM sqlite_master WHERE name = 'keep_turn'").fetchone()
    last_number = db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'runs'").fetchall()
    run_statements(
        db,
        """
        DROP TRIGGER keep_turn;
        DROP TABLE runs;
        CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT, uid TEXT UNIQUE, kind TEXT, target TEXT, machine TEXT, host TEXT,
            started REAL, finished REAL, stopped TEXT, selection TEXT, settings TEXT, subject TEXT, fingerprint TEXT,
            plan_key TEXT, suites TEXT, environment TEXT, environment_hash TEXT, versions TEXT, pin TEXT, night TEXT,
            sequence INTEGER, origin TEXT, put_off TEXT, spent TEXT, is_pruned INTEGER, kernels TEXT
        );
        ALTER TABLE results ADD COLUMN outputs TEXT;
        ALTER TABLE results ADD COLUMN defect INTEGER NOT NULL DEFAULT 0;
        ALTER TABLE results ADD COLUMN files TEXT;
        ALTER TABLE results ADD COLUMN marks TEXT;
        ALTER TABLE results ADD COLUMN built TEXT;
        CREATE TABLE kernel_sets (key TEXT PRIMARY KEY, kernels TEXT, factories TEXT, functions TEXT);
        CREATE INDEX results_with_files ON results (run) WHERE files IS NOT NULL
        """,
    )
    db.execute(trigger)
    _name_known_failures(db)
    for key, marks in db.execute("SELECT key, marks FROM inventories WHERE part = 0").fetchall():
        named = json.dumps([named_notes(notes) for notes in json.loads(marks)])
        db.execute("UPDATE inventories SET marks = ? WHERE key = ? AND part = 0", [named, key])
    # The number of a pruned run is never used again.
    db.conn.executemany("INSERT INTO sqlite_sequence VALUES ('runs', ?)", last_number)
    columns = [column.name for column in db["runs"].columns]
    copied = {(part["uid"], part["finished"]) for run in runs for part in json.loads(run["parts"]).values()}
    for run in runs:
        run |= _options_of(run) | {
            "fingerprint": "",
            "spent": "{}",
            "is_pruned": 0,
            "kernels": "{}",
            "suites": _with_every_count(run["suites"]),
        }
        if (run["uid"], run["finished"]) in copied:
            # Format 1 copied this shard's results into a joined run, and one night must not count them twice.
            run["night"] = run["uid"]
        db.execute(f"INSERT INTO runs VALUES ({', '.join('?' * len(columns))})", [run[name] for name in columns])


def _name_known_failures(db: Database) -> None:
    """Gives each xfail of format 1 its known failure, which was stored only at the end of its message."""
    for row, message in db.execute(
        "SELECT rowid, message FROM results WHERE status = 'xfail' AND known IS NULL"
    ).fetchall():
        known = {"id": "", "reason": message.rpartition("known failure: ")[2], "issue": ""}
        db.execute("UPDATE results SET known = ? WHERE rowid = ?", [json.dumps(known), row])


def _options_of(run: dict[str, Any]) -> dict[str, str]:
    """Returns the cells of format 3 that a run's request, shard and parts become."""
    request = json.loads(run["request"])
    target, machine = request.get("place") or [run["target"], run["machine"]]
    selected = "modules suites skip_modules vectors where everything cover sample seed budget_s failed replay tag"
    selection = {name: request[name] for name in [*selected.split(), "include_quarantined"] if name in request}
    selection["shard"] = json.loads(run["shard"] or "null")
    kept = ("samples", "device_perf", "watcher", "timeout", "dispatch", "keep_cache")
    settings = {name: request[name] for name in kept if name in request}
    settings |= {"target_name": target, "machine_name": machine, "host_memory_gib": request.get("host_memory")}
    settings["perf"] = bool(request.get("samples"))
    if request.get("scheduler"):
        settings["scheduler"] = "(set)"
    subject = {name: request[name] for name in ("repeats", "tuning") if name in request}
    stopped = run["stopped"]
    if parts := json.loads(run["parts"]):
        shards = max(part["of"] for part in parts.values())
        absent = [f"{index}/{shards}" for index in range(1, shards + 1) if str(index) not in parts]
        if absent and len(parts) == 1:
            selection["shard"] = [int(next(iter(parts))), shards]
        elif absent and stopped in ("", "budget"):
            stopped = f"missing shard {', '.join(absent)}"
    cells = {"selection": selection, "settings": settings, "subject": subject}
    return {name: json.dumps(value) for name, value in cells.items()} | {"stopped": stopped}


def _with_every_count(suites: str) -> str:
    """Returns a run's counts of suites, with those that an earlier format did not always record."""
    whole = []
    for suite in json.loads(suites):
        quarantines = {"the run recorded no reason": suite["quarantined"]} if suite["quarantined"] else {}
        later = {"declared": suite["total"], "quarantines": quarantines}
        whole.append(later | {"estimated": False, "unsettled": 0, "unsettled_tuples": []} | suite)
    return json.dumps(whole)


RESULTS = Format(
    "results file",
    int.from_bytes(b"CCLr", "big"),
    "cclsweep.results",
    (create_result_store, add_nights, split_requests),
)
