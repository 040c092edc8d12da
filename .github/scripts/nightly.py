"""Finds the artifacts that a job of the nightly workflow starts from. docs/workflow.md gives the rules.

An artifact is named for its kind and for the attempt that made it, such as `shard-2-1` or `history-3`. No name is used
twice in a run, because a run can hold several artifacts of one name, and their ids do not tell which is the newer.

An artifact can expire, be deleted, go with "Re-run all jobs", or never leave a host that died. GitHub's list of jobs
outlasts all of those, so it says which artifacts there should be. One that should be there, and is not, is *lost*.

It needs only Python and `gh`:

    nightly.py shard N    puts in results/ what shard N starts from
    nightly.py report     puts the history in results/, and tonight's shards in shards/
    nightly.py publish    names the page to publish, if there is one
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# The names of steps in nightly.yml.
SWEEP = "Sweep"
KEEP_HISTORY = "Keep the history"
KEEP_PAGE = "Keep the page"
DEPLOY = "Deploy"

_PAGE_SIZE = 100
# Each costs a request, and a workflow's token has only so many. By default, artifacts last for 90 nights.
_MOST_RUNS_SEARCHED = 100
_NEW_RUN = "Start a new run of the workflow."


class Refusal(Exception):
    """The job must not go on."""


class Run:
    """One run of the workflow, with all its attempts."""

    def __init__(self, record: Json) -> None:
        self.record = record
        self.id: int = record["id"]
        self.number: int = record["run_number"]

    @cached_property
    def _artifacts(self) -> list[str]:
        listed = _items(f"runs/{self.id}/artifacts", "artifacts")
        return [artifact["name"] for artifact in listed if not artifact["expired"]]

    @cached_property
    def jobs(self) -> list[Json]:
        """The jobs that have ended, oldest first, each with the `attempt` in which it really ran."""
        found: dict[tuple[str, str], Json] = {}
        for attempt in range(1, self.record["run_attempt"] + 1):
            for job in _items(f"runs/{self.id}/attempts/{attempt}/jobs", "jobs"):
                if job["status"] == "completed":
                    # An attempt may also list the jobs that it took over, which keep their times.
                    found.setdefault((job["name"], job["started_at"]), job | {"attempt": attempt})
        return list(found.values())

    def newest(self, kind: str) -> int | None:
        """Returns the last attempt of which an artifact of one kind is left."""
        return max(self._by_attempt(kind), default=None)

    def _by_attempt(self, kind: str) -> dict[int, str]:
        # The workflow of cclsweep 0.1 named its history with no attempt, and that history must not be lost.
        matches = [re.fullmatch(rf"{kind}(?:-(\d+))?", name) for name in self._artifacts]
        return {int(match[1] or 0): match[0] for match in matches if match}

    def shards(self) -> list[str]:
        """Returns the names of the shards that have ended or have left results, such as `shard-2`."""
        names = [*self._artifacts, *(job["name"] for job in self.jobs)]
        matches = [re.match(r"shard-\d+", name) for name in names]
        return sorted({match[0] for match in matches if match})

    def loss(self, kind: str, job_name: str, owes_one: Callable[[Json], bool]) -> str:
        """Returns a sentence if a job owes a newer artifact of one kind than any that is left, or else nothing."""
        owed = [job["attempt"] for job in self.jobs if job["name"] == job_name and owes_one(job)]
        if not owed or max(owed) <= (self.newest(kind) or 0):
            return ""
        return f"The artifact {kind}-{max(owed)} has expired, was deleted or was never uploaded."

    def download(self, kind: str, folder: str) -> bool:
        """Puts the newest artifact of one kind in a folder, and returns whether there was one."""
        attempt = self.newest(kind)
        if attempt is None:
            return False
        name = self._by_attempt(kind)[attempt]
        print(f"Taking {name} from run {self.number}.")
        _gh("run", "download", str(self.id), "--repo", os.environ["GITHUB_REPOSITORY"], "--name", name, "--dir", folder)
        return True

    def others(self) -> list["Run"]:
        """Returns the workflow's other runs on this branch, newest first. A re-run keeps its run's place."""
        listed = _items(
            f"workflows/{self.record['workflow_id']}/runs", "workflow_runs", branch=self.record["head_branch"]
        )
        # A fork's branch may have the same name.
        ours = [Run(record) for record in listed if _repository_of(record) == _repository_of(self.record)]
        return sorted((run for run in ours if run.id != self.id), key=lambda run: run.number, reverse=True)


def start_shard(run: Run, number: str) -> None:
    """Gets what an earlier attempt at the shard left, or else the history. So its file holds all its attempts."""
    shard = f"shard-{number}"
    if loss := run.loss(shard, shard, _may_have_swept):
        raise Refusal(f"{loss} It may have held failures, so sweeping again cannot complete this night. {_NEW_RUN}")
    if not run.download(shard, "results"):
        _get_earlier_history(run)


def start_report(run: Run) -> None:
    """Gets the history and the shards. The output `lost` is for the verdict: what is left is still worth a report."""
    if loss := run.loss("history", "report", lambda job: _conclusion(job, KEEP_HISTORY) == "success"):
        raise Refusal(f"{loss} A report without it would replace one that knew more. {_NEW_RUN}")
    if not run.download("history", "results"):
        _get_earlier_history(run)
    losses = []
    for shard in run.shards():
        run.download(shard, f"shards/{shard}")
        if loss := run.loss(shard, shard, _may_have_swept):
            losses.append(loss)
    _set_output("lost", " ".join(losses))


def choose_page(run: Run) -> None:
    """Sets the output `page` to the run's newest page, unless it has none or a later run has published its own."""
    for other in run.others():
        if other.number > run.number and any(_may_have_deployed(job) for job in other.jobs):
            print(f"::notice::Run {other.number} is newer, so its dashboard stays.")
            return
    if loss := run.loss("site", "report", lambda job: _conclusion(job, KEEP_PAGE) == "success"):
        raise Refusal(f"{loss} Re-run the job `report` to make the page again.")
    attempt = run.newest("site")
    if attempt is None:
        print("::notice::The report made no page, so nothing is published.")
        return
    _set_output("page", f"site-{attempt}")


def _get_earlier_history(run: Run) -> None:
    earlier = [other for other in run.others() if other.number < run.number]
    for other in earlier[:_MOST_RUNS_SEARCHED]:
        if other.download("history", "results"):
            return
    if earlier:
        print("::warning::No earlier run of this branch has a history left, so tonight is compared with nothing.")


def _may_have_swept(job: Json) -> bool:
    return _may_have_begun(job, SWEEP)


def _may_have_deployed(job: Json) -> bool:
    return job["name"] == "publish" and _may_have_begun(job, DEPLOY)


def _may_have_begun(job: Json, step_name: str) -> bool:
    """Returns False only where GitHub knows that a step never began. A host that dies leaves its steps untold."""
    had_a_runner = bool(job["runner_name"] or job.get("steps"))
    return had_a_runner and _conclusion(job, step_name) != "skipped"


def _conclusion(job: Json, step_name: str) -> str | None:
    return next((step["conclusion"] for step in job.get("steps", []) if step["name"] == step_name), None)


def _repository_of(record: Json) -> int | None:
    # A fork that has been deleted is null.
    return (record["head_repository"] or {}).get("id")


def _items(path: str, key: str, **query: str) -> Iterator[Json]:
    for page in count(1):
        items = _get(path, per_page=str(_PAGE_SIZE), page=str(page), **query)[key]
        yield from items
        if len(items) < _PAGE_SIZE:
            return


def _get(path: str, **query: str) -> Json:
    arguments = ["api", "--method", "GET", f"repos/{os.environ['GITHUB_REPOSITORY']}/actions/{path}"]
    for name, value in query.items():
        arguments += ["--raw-field", f"{name}={value}"]
    answer: Json = json.loads(_gh(*arguments))
    return answer


def _gh(*arguments: str) -> str:
    """Returns what `gh` prints. A failure is never taken to mean that there is nothing to find."""
    try:
        return subprocess.run(["gh", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout
    except FileNotFoundError:
        raise Refusal("`gh` is not on PATH. Install GitHub's CLI on this host, and re-run the job.") from None
    except subprocess.CalledProcessError:
        raise Refusal(f"`gh {' '.join(arguments)}` failed. Re-run the job.") from None


def _set_output(name: str, value: str) -> None:
    with Path(os.environ["GITHUB_OUTPUT"]).open("a") as outputs:
        print(f"{name}={value}", file=outputs)


def main() -> None:
    commands: dict[str, Callable[..., None]] = {"shard": start_shard, "report": start_report, "publish": choose_page}
    name, *arguments = sys.argv[1:]
    try:
        commands[name](Run(_get(f"runs/{os.environ['GITHUB_RUN_ID']}")), *arguments)
    except Refusal as refusal:
        print(f"::error::{refusal}")
        sys.exit(1)


if __name__ == "__main__":
    main()
