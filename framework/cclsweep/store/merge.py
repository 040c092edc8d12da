"""Adds other hosts' results to this store, and joins their latest shards into one run."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cclsweep import statuses
from cclsweep.errors import SweepError
from cclsweep.store.database import check_integrity, transaction
from cclsweep.store.records import Json, Run
from cclsweep.store.results import RESULT_COLUMNS, ResultStore

# A shard that began this long before or after the others is another night's, though its plan be the same.
_SAME_NIGHT_SECONDS = 20 * 3600


class Shard(NamedTuple):
    store: ResultStore
    run: Run
    index_and_count: list[int]

    @property
    def name(self) -> str:
        return "{}/{}".format(*self.index_and_count)

    @property
    def slot(self) -> str:
        return str(self.index_and_count[0])


class Merged(NamedTuple):
    whole_runs: int
    joined: Run | None


def merge(store: ResultStore, paths: Sequence[Path]) -> Merged:
    """All or nothing."""
    with ExitStack() as stack:
        sources = [stack.enter_context(_opened(path)) for path in paths]
        shards = [shard for source in sources for shard in _latest_shards(source)]
        _refuse_mixed_plans(shards)
        with transaction(store.db):
            added = sum(_copy_whole_runs(source, store) for source in sources)
            return Merged(added, _join(store, shards) if shards else None)


def _opened(path: Path) -> ResultStore:
    if not path.is_file() or not path.stat().st_size:
        raise SweepError(f"{path} is missing or empty. Give the results/results.db of each host. Nothing was merged.")
    source = ResultStore(path)
    check_integrity(source.db, path)
    return source


def _latest_shards(source: ResultStore) -> list[Shard]:
    """The file's last shard, with the other shards of that plan that were run in the same file."""
    sharded = [run for run in source.nights() if run.shard]
    return _shards_of(source, sharded[-1]) if sharded else []


def _shards_of(store: ResultStore, like: Run) -> list[Shard]:
    runs = (run for run in store.nights() if _same_night(run, like))
    return list({run.shard[0]: Shard(store, run, run.shard) for run in runs if run.shard}.values())


def _same_night(run: Run, other: Run) -> bool:
    return run.plan_key == other.plan_key and abs(run.started - other.started) < _SAME_NIGHT_SECONDS


def _refuse_mixed_plans(shards: Sequence[Shard]) -> None:
    taken: dict[str, Shard] = {}
    for shard in shards:
        first, twin = shards[0], taken.setdefault(shard.slot, shard)
        if shard.run.plan_key != first.run.plan_key:
            raise SweepError(
                f"shard {first.name} in {first.store.path} and shard {shard.name} in {shard.store.path} come from "
                f"different plans ({_difference(first.run, shard.run)}). Nothing was merged. "
                "Run every shard with the same suites, options and environment."
            )
        if twin.run.uid != shard.run.uid:
            raise SweepError(
                f"{twin.store.path} and {shard.store.path} are two different runs of shard {shard.name}. "
                "Nothing was merged. Leave one out."
            )


def _difference(one: Run, other: Run) -> str:
    pairs = {name: (getattr(one, name), getattr(other, name)) for name in ("target", "machine", "environment_hash")}
    pairs["ttnn"] = (one.versions.get("ttnn"), other.versions.get("ttnn"))
    pairs["shard count"] = (one.shard and one.shard[1], other.shard and other.shard[1])
    differing = [f"{name} {a} and {b}" for name, (a, b) in pairs.items() if a != b]
    return "; ".join(differing) or "they select different vectors, or have different tags"


def _copy_whole_runs(source: ResultStore, store: ResultStore) -> int:
    """A run that is here already is copied again only if the file's copy ended later, as after --resume."""
    known = {run.uid: run for run in store.runs()}
    pins = {run.pin for run in known.values()}
    added = 0
    for run in source.runs():
        here = known.get(run.uid)
        if run.shard or (here and (run.finished or 0) <= (here.finished or 0)):
            continue
        copy = replace(run, id=here.id if here else 0, pin=None if run.pin in pins else run.pin)
        store.save_run(copy)
        _copy_results(source, run, store, copy)
        added += not here
    return added


def _copy_results(source: ResultStore, run: Run, store: ResultStore, into: Run) -> None:
    columns = ", ".join(RESULT_COLUMNS[1:])
    rows = source.db.execute(f"SELECT {columns} FROM results WHERE run = ? ORDER BY rowid", [run.id])
    insert = f"INSERT OR REPLACE INTO results VALUES ({into.id}{', ?' * len(RESULT_COLUMNS[1:])})"
    store.db.conn.executemany(insert, rows.fetchall() if source is store else rows)


def _join(store: ResultStore, given: Sequence[Shard]) -> Run:
    newest = max((shard.run for shard in given), key=lambda run: run.started)
    # A file may still hold an earlier night's shard, if its host did not run tonight. That one counts as missing.
    shards = [shard for shard in given if _same_night(shard.run, newest)]
    joined = _run_to_join(store, shards, newest)
    elsewhere = {part["uid"] for run in store.runs() if run.id != joined.id for part in run.parts.values()}
    slots = {shard.slot for shard in shards} | set(joined.parts)
    local = [shard for shard in _shards_of(store, newest) if shard.slot not in slots]
    store.save_run(joined)
    for shard in [*shards, *local]:
        part = joined.parts.get(shard.slot)
        outdated = part and (part["finished"] or 0) > (shard.run.finished or 0)
        if shard.run.uid not in elsewhere and not outdated:
            _copy_results(shard.store, shard.run, store, joined)
            joined.parts[shard.slot] = _part(shard)
    _sum_parts(joined)
    store.save_run(joined)
    return joined


def _run_to_join(store: ResultStore, shards: Sequence[Shard], newest: Run) -> Run:
    """The run that has the newest shard already, else this night's if it has room for them all, else a new one."""
    candidates = [run for run in store.runs() if run.parts and run.plan_key == newest.plan_key]
    for run in candidates:
        if any(part["uid"] == newest.uid for part in run.parts.values()):
            return run
    for run in candidates[-1:]:
        fits = all(run.parts.get(shard.slot, {"uid": shard.run.uid})["uid"] == shard.run.uid for shard in shards)
        if fits and _same_night(run, newest):
            return run
    return replace(
        newest, id=0, uid=Run().uid, shard=None, parts={}, pin=None, request=newest.request | {"shard": None}
    )


def _part(shard: Shard) -> Json:
    run = shard.run
    incomplete = run.why_incomplete(shard.store.counts(run))
    kept = {name: getattr(run, name) for name in ("uid", "host", "started", "finished", "stopped", "suites")}
    return kept | {"of": shard.index_and_count[1], "incomplete": incomplete and f"shard {shard.name}: {incomplete}"}


def _sum_parts(run: Run) -> None:
    parts = list(run.parts.values())
    run.host = ", ".join(sorted({part["host"] for part in parts}))
    run.started = min(part["started"] for part in parts)
    run.finished = max(part["finished"] or part["started"] for part in parts)
    budgeted = statuses.BUDGET if any(part["stopped"] == statuses.BUDGET for part in parts) else ""
    run.stopped = "; ".join(part["incomplete"] for part in parts if part["incomplete"]) or budgeted
    per_suite = zip(*(part["suites"] for part in parts), strict=True)
    run.suites = [copies[0] | {"planned": sum(copy["planned"] for copy in copies)} for copies in per_suite]
