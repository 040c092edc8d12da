"""The text about kernels: what `sweep kernels` prints, and what a run says of the files that changed."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from cclsweep.answers import KernelReach
from cclsweep.cases.built import folder_of, short_name
from cclsweep.marks.unreached import why_no_suite_builds
from cclsweep.store.records import Result, Run
from cclsweep.text import count, one_line

BUILT_IS_NOT_EXECUTED = "Built is not executed: a kernel may be compiled and have no work, or never take a branch."
_MOST_FILES_LISTED = 20
_MOST_PARTS_NAMED = 3


def reach(answer: KernelReach) -> str:
    """Returns the kernels of each op that is reached at all, and then the other ops."""
    vectors = {kernel["file"]: kernel["vectors"] for kernel in answer.reached}
    why = {kernel["file"]: kernel["why"] for kernel in answer.unreached}
    by_folder: dict[str, list[str]] = defaultdict(list)
    for file in sorted([*vectors, *(kernel["file"] for kernel in answer.unreached)]):
        by_folder[folder_of(file)].append(file)

    lines = []
    untouched = []
    for folder, files in by_folder.items():
        built = sum(file in vectors for file in files)
        if not built:
            untouched.append(f"  {len(files):>9}  {folder}")
            untouched += [f"  {'':>9}    {reason}" for reason in dict.fromkeys(why[file] for file in files)]
            continue
        lines.append(f"{folder}: {built} of {len(files)}")
        for file in files:
            number = f"{vectors[file]:,}" if file in vectors else "none"
            lines.append(f"  {number:>9}  {file.partition('/kernels/')[2]}")
            if file not in vectors and (reason := why_no_suite_builds(file)):
                lines.append(f"  {'':>9}    {reason}")
    if lines:
        lines = ["Each kernel, with the number of vectors that are known to build it.", "", *lines, ""]
    if untouched:
        lines += ["No kernel of these is reached. Each has this many (--json names them):", *untouched, ""]
    total = len(answer.reached) + len(answer.unreached)
    lines += [
        f"On {answer.machine}, ttnn {answer.ttnn}: {len(answer.reached)} of {total} collective kernels are reached.",
        f"That is known from {count(answer.vectors, 'vector')}. One that has not been tried may reach more.",
        BUILT_IS_NOT_EXECUTED,
    ]
    return "\n".join(lines)


def why_unreached(kernel: str, has_reached_neighbours: bool) -> str:
    if reason := why_no_suite_builds(kernel):
        return reason
    if has_reached_neighbours:
        return "other kernels of its op are built, but no vector that was tried takes this path"
    return "no vector that was tried builds any kernel of its op. Another suite or machine, such as galaxy, may"


def survey_failures(failures: Sequence[Result], machine: str, program: str) -> str:
    """Returns a warning that some vectors failed on the mock, and so may not have shown all that they build."""
    first = failures[0]
    words = ["run", first.module, "--suite", first.suite, "--vector", first.vector_id]
    command = f"{program} {shlex.join([*words, '--target', 'mock', '--machine', machine])}"
    return (
        f"{count(len(failures), 'vector')} failed on the mock, and may build more than was seen. "
        f"The first is {first.status}: {one_line(first.message)}. To see it: {command}"
    )


def how_chosen(run: Run) -> str:
    """Returns, in words, how a run chose its vectors by kernel."""
    picked = len(run.kernels.get("picked", []))
    known = run.kernels.get("known", 0)
    if not run.kernels.get("changed"):
        return "a few that build every kernel that the selection is known to"
    if picked >= known:
        return "all that are known to reach the change"
    if run.selection.covers_kernels:
        return "a few that build every kernel that the change is known to reach"
    return f"the most varied of the {known:,} that are known to reach the change (--all runs those)"


def changed_files(run: Run) -> Iterator[str]:
    """Yields a line for each changed file. Those that cannot be tested come first."""
    changed = sorted(run.kernels.get("changed", []), key=lambda file: not file["obstacle"])
    for file in changed[:_MOST_FILES_LISTED]:
        name = short_name(file["file"])
        vectors = count(file["vectors"], "vector")
        if file["obstacle"]:
            yield f"  {name}: NOT TESTED: {file['obstacle']}"
        elif file["parts"] == [file["file"]]:
            yield f"  {name}: known to be built by {vectors}"
        else:
            yield f"  {name}: known to be reached by {vectors}, through {_named(file['parts'])}"
    if len(changed) > _MOST_FILES_LISTED:
        yield f"  ... and {len(changed) - _MOST_FILES_LISTED:,} more: `run --json` lists all"


def _named(parts: Sequence[str]) -> str:
    names = ", ".join(part.rpartition("/")[2] for part in parts[:_MOST_PARTS_NAMED])
    if len(parts) > _MOST_PARTS_NAMED:
        return f"{names} and {len(parts) - _MOST_PARTS_NAMED} more"
    return names
