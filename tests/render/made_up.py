"""Nights that are written straight into a store, for tests that need no run."""

import html
import re

from cclsweep.analysis.baselines import baseline_for
from cclsweep.analysis.summary import Summary
from cclsweep.options import Selection, Settings
from cclsweep.store.nights import History
from cclsweep.store.records import Result, Run, counts_of_all


def result(number, status="pass", **fields):
    """Returns a result of the suite m.s, whose one axis is x."""
    if status in ("error", "mismatch"):
        fields = {"message": "it broke", "signature": f"{status}: it broke"} | fields
    fields = {"params": {"x": number}, "target": "emulator"} | fields
    return Result(0, "m", "s", f"{number:016x}", status=status, **fields)


def add_run(store, results, *, tag=None, target="emulator", samples=0):
    run = Run(
        target=target,
        machine="t3000",
        finished=1,
        plan_key=target,
        selection=Selection(tag=tag),
        settings=Settings(samples=samples),
        versions={"ttnn": "1"},
        suites=[counts_of_all("m", "s", len(results))],
    )
    store.save_run(run)
    store.make_latest([run])
    for made in results:
        made.run = run.id
    store.put_all(results)
    return run


def latest(store):
    """Returns the summary of the latest night, against the baseline that `report` would choose."""
    history = History(store)
    night = history.to_judge()
    return Summary(store, night, baseline_for(history, night))


def words(page):
    """Returns the text of a page, without its markup and scripts."""
    body = re.sub(r"(?s)<(script|style).*?</\1>", "", page)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", body)).split())
