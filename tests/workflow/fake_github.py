"""Runs nightly.yml as GitHub would: its jobs, conditions and shell steps, over attempts and days.

The sweeps are real, on the emulator. Checking out, installing and the actions are stood in for, and so is `gh`.
docs/workflow.md lists what is taken to be true of GitHub, and where each fact comes from.
"""

import json
import re
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import yaml

from support import REPOSITORY, SWEEP, Project

JOBS = yaml.safe_load((REPOSITORY / ".github/workflows/nightly.yml").read_text())["jobs"]
SHARDS = ["shard-1", "shard-2"]
ALL_JOBS = [*SHARDS, "report", "publish"]
SUITE = """
import os, time
from pathlib import Path
def run(x):
    if os.environ.get("KILL") and Path("../ran").exists() and not Path(f"../ran/{x}").exists():
        os.kill(int(os.environ["KILL"]), 9)
        time.sleep(60)
    Path(f"../ran/{x}").mkdir(parents=True, exist_ok=True)
    assert not os.environ.get("FAIL"), "wrong"
s = Suite("s", dict(x=range(8)), run=run)
"""
_DEFAULT_DAYS = {"actions/upload-artifact": 90, "actions/upload-pages-artifact": 1}
_NEEDS_A_REAL_HOST = re.compile(r"make install|pip\"? install|sweep setup|sweep doctor")


def evaluate(expression, context):
    """Returns the value of one of GitHub's expressions. A name that the context lacks is empty."""

    def translate(match):
        word = match[0]
        if word.startswith("'") or word == "!=":
            return word
        return {"&&": " and ", "||": " or ", "!": " not "}.get(word) or repr(context.get(word, ""))

    return eval(re.sub(r"'[^']*'|!=|&&|\|\||!|[a-z][\w.-]*(\([^)]*\))?", translate, expression).strip())


def filled(text, context):
    return re.sub(r"\$\{\{(.*?)\}\}", lambda match: str(evaluate(match[1], context)), str(text))


def is_due(job_or_step, context, all_is_well):
    if "if" not in job_or_step:
        return all_is_well
    condition = job_or_step["if"].removeprefix("${{").removesuffix("}}")
    if not all_is_well and not re.search(r"always\(\)|cancelled\(\)", condition):
        return False
    return bool(evaluate(condition, context | {"always()": True, "cancelled()": False}))


class GitHub:
    """A repository: its runs, its calendar and its one site."""

    def __init__(self, folder, sweep):
        self.folder = folder
        self.sweep = sweep
        self.runs = []
        self.day = 0
        self.most_days = 90
        # The run and the artifact of each deployment.
        self.published = []
        self.serial = count(1)
        gh = folder / "bin/gh"
        gh.parent.mkdir()
        gh.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{Path(__file__).with_name("fake_gh.py")}" "$@"\n')
        gh.chmod(0o755)
        (folder / "bin/python3").symlink_to(sys.executable)

    def add_run(self, branch="main", repository=1):
        self.runs.append(Run(self, len(self.runs) + 1, branch, repository))
        return self.runs[-1]

    def night(self, **events):
        return self.add_run().attempt(ALL_JOBS, **events)

    def save(self):
        runs = {}
        for run in self.runs:
            artifacts = [each | {"expired": each["last_day"] < self.day} for each in run.artifacts]
            runs[run.id] = {"record": run.record, "artifacts": artifacts, "attempts": run.attempts}
        (self.folder / "runs.json").write_text(json.dumps(runs))


class Run:
    """A run of the workflow. An attempt takes `events`, each of which names a job:

    fails: its vectors fail. broken: its sweep cannot start. dies: its host dies at the end of the sweep.
    killed: its sweep is killed at the second vector.
    unready: it fails as it installs. queued: it never gets a runner. api_fails: the job, and what `gh` fails on.
    """

    def __init__(self, github, number, branch, repository):
        self.github = github
        self.id = 7000 + number
        self.record = {
            "id": self.id,
            "run_number": number,
            "run_attempt": 0,
            "workflow_id": 5,
            "head_branch": branch,
            "head_repository": repository and {"id": repository},
        }
        self.artifacts = []
        self.attempts = []
        self.jobs = {}
        self.logs = {}

    @property
    def is_green(self):
        return not self.failed

    @property
    def failed(self):
        return [name for name, job in self.jobs.items() if job["conclusion"] not in ("success", "skipped")]

    def rerun(self, *names, **events):
        """Re-runs some jobs, by default the failed ones, and the jobs that need them."""
        names = names or self.failed
        shards = [name for name in SHARDS if name in names]
        report = ["report"] if shards or "report" in names else []
        return self.attempt([*shards, *report, "publish"], **events)

    def rerun_all(self, **events):
        self.artifacts.clear()
        return self.attempt(ALL_JOBS, **events)

    def attempt(self, names, **events):
        self.record["run_attempt"] += 1
        taken_over = [job for name, job in self.jobs.items() if name not in names]
        self.attempts.append(taken_over)
        for name in names:
            job = _Job(self, name, events)
            self.jobs[name] = job.record
            self.attempts[-1].append(job.record)
            job.record["conclusion"] = job.work()
            job.record["status"] = "completed"
            self.logs[name] = job.log
        return self

    def upload(self, name, files, days):
        assert name not in [each["name"] for each in self.artifacts], "a download by this name would be ambiguous"
        folder = self.github.folder / f"artifact-{next(self.github.serial)}"
        folder.mkdir()
        for file in files:
            shutil.copy(file, folder)
        last_day = self.github.day + min(days, self.github.most_days) - 1
        self.artifacts.append({"name": name, "folder": str(folder), "last_day": last_day})

    def delete(self, name):
        self.artifacts.remove(self.artifact(name))

    def artifact(self, name):
        (found,) = (each for each in self.artifacts if each["name"] == name)
        return found

    def file(self, artifact, name):
        return Path(self.artifact(artifact)["folder"], name)


class _Job:
    def __init__(self, run, name, events):
        self._run = run
        self._github = run.github
        self._events = {event for event, job in events.items() if job == name}
        self._definition = JOBS[name.partition("-")[0]]
        self._variables = {"FAIL": "1" if "fails" in self._events else ""}
        if events.get("api_fails", [None])[0] == name:
            self._variables["GH_FAILS_ON"] = events["api_fails"][1]
        self._context = {
            "github.token": "token",
            "github.run_attempt": run.record["run_attempt"],
            "github.event_name": "workflow_dispatch",
            "github.ref_name": run.record["head_branch"],
            "github.event.repository.default_branch": "main",
            "matrix.shard": name.partition("-")[2],
            "strategy.job-total": len(SHARDS),
            "needs.shard.result": "failure" if set(SHARDS) & set(run.failed) else "success",
        }
        assert filled(self._definition.get("name", name), self._context) == name
        self.record = {
            "name": name,
            "status": "in_progress",
            "conclusion": None,
            "started_at": str(next(self._github.serial)),
            "runner_name": None,
            "steps": [],
        }
        self.log = ""

    def work(self):
        """Returns the job's conclusion."""
        if not is_due(self._definition, self._context, all_is_well=True):
            return "skipped"
        if "queued" in self._events:
            return "cancelled"
        self.record["runner_name"] = "host"
        host = self._checkout()
        all_is_well = True
        for step in self._definition["steps"]:
            self._context["hashFiles('results/results.db')"] = "hash" if any(host.path.glob("results/*.db")) else ""
            outcome = self._step(host, step) if is_due(step, self._context, all_is_well) else "skipped"
            if "dies" in self._events and step.get("name") == "Sweep":
                self.record["steps"].append({"name": "Sweep", "conclusion": None})
                return "failure"
            self.record["steps"].append({"name": step.get("name", ""), "conclusion": outcome})
            self._context[f"steps.{step.get('id')}.outcome"] = outcome
            if outcome == "failure" and not step.get("continue-on-error"):
                all_is_well = False
        return "success" if all_is_well else "failure"

    def _checkout(self):
        # A host has one workspace, which each checkout cleans.
        place = self._github.folder / self.record["name"]
        shutil.rmtree(place, ignore_errors=True)
        host = Project(place / "workspace")
        host.suite("import missing" if "broken" in self._events else SUITE)
        (host.path / ".github").symlink_to(REPOSITORY / ".github")
        (host.path / ".venv/bin").mkdir(parents=True)
        (host.path / ".venv/bin/sweep").symlink_to(self._github.sweep)
        (host.path / ".venv/bin/python").symlink_to(sys.executable)
        return host

    def _step(self, host, step):
        if "uses" in step:
            inputs = {name: filled(value, self._context) for name, value in step.get("with", {}).items()}
            succeeded = self._action(host, step["uses"].partition("@")[0], inputs)
        elif _NEEDS_A_REAL_HOST.search(step["run"]):
            succeeded = not ("unready" in self._events and "TTNN" in step["run"])
        else:
            succeeded = self._shell(host, step)
        return "success" if succeeded else "failure"

    def _action(self, host, action, inputs):
        if action in _DEFAULT_DAYS:
            path = host.path / inputs["path"]
            files = list(path.iterdir() if path.is_dir() else host.path.glob(inputs["path"]))
            if not files:
                return inputs.get("if-no-files-found") != "error"
            self._run.upload(inputs["name"], files, int(inputs.get("retention-days", _DEFAULT_DAYS[action])))
        elif action == "actions/deploy-pages":
            assert self._run.artifact(inputs["artifact_name"])["last_day"] >= self._github.day
            self._github.published.append((self._run, inputs["artifact_name"]))
        else:
            assert action in ("actions/checkout", "actions/setup-python")
        return True

    def _shell(self, host, step):
        self._github.save()
        outputs = host.write("outputs", "")
        variables = {
            "PATH": f"{self._github.folder}/bin:{host.env()['PATH']}",
            "FAKE_GITHUB": str(self._github.folder),
            "GH_TOKEN": "",
            "GITHUB_REPOSITORY": "lab/sweeps",
            "GITHUB_RUN_ID": str(self._run.id),
            "GITHUB_OUTPUT": str(outputs),
            "GITHUB_STEP_SUMMARY": "summary.md",
            **self._variables,
        }
        variables |= {name: filled(value, self._context) for name, value in step.get("env", {}).items()}
        script = step["run"].replace("--target hardware", "mine --target emulator")
        if "killed" in self._events and step["name"] == "Sweep":
            # The stand-in for `sweep` is not the process that sweeps, so this is the real one, with a known id.
            command = script.partition(" || ")[0].replace(".venv/bin/sweep", SWEEP)
            script = f"KILL=$$ exec {command}"
        done = subprocess.run(
            ["bash", "-ec", script], cwd=host.path, env=host.env(variables), capture_output=True, text=True
        )
        assert "Traceback (most recent" not in done.stderr, done.stderr
        self.log += done.stdout + done.stderr
        for line in outputs.read_text().splitlines():
            name, _, value = line.partition("=")
            self._context[f"steps.{step['id']}.outputs.{name}"] = value
        return done.returncode == 0
