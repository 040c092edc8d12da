"""Stands in for `gh`, and answers from the folder in FAKE_GITHUB. It knows only what the workflow asks."""

import json
import os
import re
import shutil
import sys

STORE = os.environ["FAKE_GITHUB"]


def page_of(items, key, query):
    size = min(int(query.get("per_page", 30)), 100)
    start = (int(query.get("page", 1)) - 1) * size
    return {"total_count": len(items), key: items[start : start + size]}


def api(runs, path, query):
    path = path.removeprefix("repos/lab/sweeps/actions/")
    if match := re.fullmatch(r"workflows/(\d+)/runs", path):
        records = [run["record"] for run in runs.values()]
        wanted = (int(match[1]), query["branch"])
        records = [record for record in records if (record["workflow_id"], record["head_branch"]) == wanted]
        return page_of(records, "workflow_runs", query)
    _, run_id, *rest = path.split("/")
    run = runs[run_id]
    match rest:
        case []:
            return run["record"]
        case ["artifacts"]:
            return page_of(run["artifacts"], "artifacts", query)
        case ["attempts", attempt, "jobs"]:
            return page_of(run["attempts"][int(attempt) - 1], "jobs", query)
    sys.exit("gh: Not Found (HTTP 404)")


def download(run, options):
    found = [each for each in run["artifacts"] if each["name"] == options["--name"] and not each["expired"]]
    if not found:
        sys.exit("no valid artifacts found to download")
    shutil.copytree(found[0]["folder"], options["--dir"], dirs_exist_ok=True)


def main():
    if not os.environ.get("GH_TOKEN"):
        sys.exit("gh: set GH_TOKEN")
    if os.environ.get("GH_FAILS_ON", "\0") in " ".join(sys.argv):
        sys.exit("gh: Bad Gateway (HTTP 502)")
    with open(f"{STORE}/runs.json") as file:  # noqa: PTH123
        runs = json.load(file)
    match sys.argv[1:]:
        case ["api", "--method", "GET", path, *fields]:
            query = dict(field.split("=", 1) for field in fields[1::2])
            print(json.dumps(api(runs, path, query)))
        case ["run", "download", run_id, *options]:
            download(runs[run_id], dict(zip(options[::2], options[1::2], strict=True)))
        case _:
            sys.exit("gh: unknown command")


main()
