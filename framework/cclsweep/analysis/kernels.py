"""A night by kernel: which were checked with data, which were lost, and which only its failures built.

All of it goes by what the results recorded. So a report needs no ttnn and no kernel map.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from cclsweep import statuses
from cclsweep.analysis.baselines import runs_at
from cclsweep.cases.built import folder_of, is_collective_kernel, short_name
from cclsweep.statuses import Status
from cclsweep.store import queries
from cclsweep.store.counting import CountedResults
from cclsweep.store.ledger import ledger_of
from cclsweep.store.nights import Night
from cclsweep.store.queries import Brief
from cclsweep.store.records import Key, Run
from cclsweep.store.results import ResultStore
from cclsweep.text import count

STATES = ("checked", "only built", "not reached")


class KernelUse(NamedTuple):
    """One collective kernel on one night."""

    file: str
    # The judged vectors that built it, and those of them whose data was checked and right.
    built: int
    checked: int

    @property
    def state(self) -> str:
        if self.checked:
            return "checked"
        return "only built" if self.built else "not reached"


class OpKernels(NamedTuple):
    """The kernels in one op's folder."""

    folder: str
    kernels: list[KernelUse]

    @property
    def states(self) -> dict[str, int]:
        """The number of its kernels in each state that has any."""
        numbers = Counter(kernel.state for kernel in self.kernels)
        return {state: numbers[state] for state in STATES if numbers[state]}

    @property
    def is_reached(self) -> bool:
        return any(kernel.built for kernel in self.kernels)


def kernels_by_op(counted: CountedResults) -> list[OpKernels]:
    """Returns every collective kernel of the night's ttnn. There are none for a target that builds no kernels."""
    built: Counter[str] = Counter()
    checked: Counter[str] = Counter()
    for record, status, vectors in queries.kernel_sets(counted):
        built.update(dict.fromkeys(record.kernels, vectors))
        if status == Status.PASS:
            checked.update(dict.fromkeys(record.kernels, vectors))
    files = set(filter(is_collective_kernel, built))
    for run in counted.runs:
        files.update(counted.store.kernel_sets.get(run.kernels.get("inventory", "")).kernels)

    by_folder: dict[str, list[KernelUse]] = defaultdict(list)
    for file in sorted(files):
        by_folder[folder_of(file)].append(KernelUse(file, built[file], checked[file]))
    return [OpKernels(folder, kernels) for folder, kernels in by_folder.items()]


def limits_of_change(store: ResultStore, night: Night) -> Iterator[str]:
    """Yields a sentence for each changed file of which a good verdict says less than it seems to."""
    changed = {file["file"]: file for run in night.runs for file in run.kernels.get("changed", [])}
    tested = store.parts_built(night.runs, statuses.CLEAN + statuses.FAILING) if changed else set()
    for file in changed.values():
        name = short_name(file["file"])
        built = len(tested.intersection(file["parts"]))
        if file["obstacle"] or not built:
            continue
        if file["is_as_released"]:
            yield f"{name} is as ttnn released it, so no edit of it was tested"
        if not file["kernels"]:
            yield f"{name} is host code: its op was called, but nothing shows whether that entered the file"
        elif built < file["kernels"]:
            yield f"{name} is included by {count(file['kernels'], 'kernel')}, of which this tested {built:,}"


def lost_kernels(store: ResultStore, base: Night, night: Night, lost_vectors: Collection[Key]) -> list[str]:
    """Returns the collective kernels that the baseline built and the night did not, although it should have.

    It should have if it judged or has lost a vector that built one, or if it is the same command. A kernel that a
    sample or a narrower selection merely did not pick is not lost.
    """
    lost: set[str] = set()
    for place in base.places & night.places:
        earlier = runs_at(base, place)
        runs = runs_at(night, place)
        dropped = _built(store, earlier)
        if dropped:
            dropped -= _built(store, runs)
        if not dropped:
            continue
        if _repeats(store, runs, earlier):
            lost |= dropped
            continue
        answerable = {*queries.judged_keys(store, runs), *lost_vectors}
        for run in earlier:
            for key, built in store.built_by(run):
                if key in answerable:
                    lost |= dropped.intersection(built.kernels)
    return sorted(lost)


def _built(store: ResultStore, runs: Sequence[Run]) -> set[str]:
    return set(filter(is_collective_kernel, _kernels_of(store, runs, statuses.JUDGED)))


def _kernels_of(store: ResultStore, runs: Sequence[Run], only: Sequence[Status]) -> Iterator[str]:
    for built in store.sets_built(runs, only):
        yield from built.kernels


def _repeats(store: ResultStore, runs: Sequence[Run], earlier: Sequence[Run]) -> bool:
    """Returns whether some runs are a whole night that asks for all that the earlier ones did, and leaves no chance."""
    by_choice = [run for run in runs if not (run.selection.sample or run.selection.is_of_a_change)]
    asks_for_all = {run.scope for run in earlier} <= {run.scope for run in by_choice}
    return asks_for_all and not ledger_of(store, Night(runs)).gaps


class Suspects:
    """Finds the kernels that only failures built."""

    def __init__(self, counted: CountedResults) -> None:
        self._of_failure = queries.built_by_failures(counted)
        self._passing: set[str] = set()
        if self._of_failure:
            self._passing.update(_kernels_of(counted.store, counted.runs, statuses.CLEAN))

    def shared_by(self, failures: Iterable[Brief]) -> list[str]:
        """Returns the kernels that all these built, and no pass did. Any collective ones stand for the rest."""
        if not self._passing:
            return []  # With nothing to set them against, every kernel would be a suspect.
        records = {self._of_failure.get((failure.run, failure.key)) for failure in failures}
        shared = set.intersection(*(set(built.kernels if built else ()) for built in records)) - self._passing
        return sorted(filter(is_collective_kernel, shared)) or sorted(shared)
