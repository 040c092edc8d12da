"""The plain model: what docs/verdicts.md and docs/reports.md say of results and verdicts, for suites with one axis, `x`.

It learns what ran from the vectors' own journal. From the product it takes only the uid of each run, and the order of
the runs in a store. A night is surely red, surely green, or in doubt, and the product is held to the first two.
"""

import copy
from dataclasses import dataclass, field
from typing import NamedTuple

# The vectors that a module's known failure covers.
MARKED = (0, 1)


class Source(NamedTuple):
    """One version of a module, with its helper and its data files."""

    # In files that an axis and a rule read.
    size: int = 4
    skipped: tuple = ()
    # In the helper.
    failing: tuple = ()
    slow: tuple = ()
    # In a file that the vectors read as they run. These fail too.
    bad_data: tuple = ()
    # In the module: the reason of its known failure, and a statement that keeps it from loading.
    mark: str = ""
    trouble: str = ""

    @property
    def runnable(self):
        return set(range(self.size)) - set(self.skipped)


class Command(NamedTuple):
    """What a `run` asks for."""

    module: str
    tag: str | None = None
    shard: str | None = None
    sample: int | None = None
    # In vectors.
    budget: int | None = None
    perf: bool = False
    # The id of a vector to rerun.
    vector: str | None = None


class Result(NamedTuple):
    x: int
    status: str
    source: Source
    host: str

    @property
    def is_slow(self):
        return self.x in self.source.slow


@dataclass
class Run:
    uid: str
    command: Command
    # Where it began, with what, and at which move of the history.
    host: str
    source: Source
    move: int
    results: dict = field(default_factory=dict)
    has_loaded: bool = False
    has_ended: bool = False
    is_pruned: bool = False

    @property
    def night(self):
        return self.command.tag or self.uid

    @property
    def has_failed(self):
        return any(result.status == "mismatch" for result in self.results.values())

    @property
    def timed(self):
        return [result for result in self.results.values() if self.command.perf and result.status == "pass"]


def has_gap(run, company):
    """Returns whether no one version of a run's module has had all that the run asked for, among some runs.

    That is the run's own version, or that of a later run, as when a command is repeated after a mend.
    """
    command = run.command
    if command.vector or (command.shard and run.has_ended and not run.results):
        return not run.has_ended and not run.results
    company = [other for other in company if other.command.module == command.module and not other.is_pruned]
    results = [result for other in company for result in other.results.values()]
    for source in {other.source for other in company if other.move >= run.move}:
        ran = {result.x for result in results if result.source == source}
        owed = min(len(source.runnable), command.sample or source.size)
        if len(ran) >= (1 if command.budget else owed):
            return False
    return True


def why_red_alone(run):
    """Yields each reason why a command must not exit 0. A shard answers for its own share, which is not known here."""
    if run.has_failed:
        yield "a failure"
    if len({result.source for result in run.results.values()}) > 1:
        yield "two versions"
    elif not run.command.shard and has_gap(run, [run]):
        yield "a gap"


class Store:
    """What one host's results.db must hold."""

    def __init__(self, host):
        self.host = host
        self.runs = {}
        # By uid, each run's place in the order. Those that one merge brought may have the same.
        self.places = {}
        # The uids of the pinned night, and of the runs that a report with no arguments must answer for.
        self.pinned = []
        self.latest = []

    @property
    def kept(self):
        return [run for run in self.runs.values() if not run.is_pruned]

    @property
    def sweeps(self):
        """The runs that are kept and are no reruns, the latest last."""
        return sorted((run for run in self.kept if not run.command.vector), key=lambda run: self.places[run.uid])

    @property
    def statuses(self):
        return {(run.uid, x): result.status for run in self.kept for x, result in run.results.items()}

    def night(self, name):
        return [run for run in self.runs.values() if run.night == name]

    def add_result(self, run, x, source, earlier):
        """Notes that a vector ran. `earlier` has the uids of the runs that were here when its command began."""
        status = "pass"
        if x in source.failing or x in source.bad_data:
            is_excused = source.mark and x in MARKED and not self._last_passed_under(source.mark, run, x, earlier)
            status = "xfail" if is_excused else "mismatch"
        run.results[x] = Result(x, status, source, self.host)

    def _last_passed_under(self, mark, run, x, earlier):
        """Returns whether a vector has passed under a mark, with no `xfail` since. To a tag, other tags count first."""
        others = [other for other in self.sweeps if other.uid in earlier and other is not run]
        others = [other for other in others if other.command.module == run.command.module and x in other.results]
        # A failure with no mark says nothing of the mark.
        others = [other for other in others if other.results[x].source.mark or other.results[x].status == "pass"]
        if run.command.tag:
            others = [other for other in others if other.command.tag] or others
        return bool(others) and others[-1].results[x].status != "xfail" and others[-1].results[x].source.mark == mark

    def _was_excused_elsewhere(self, run, result):
        if result.status != "xfail" or result.host == self.host or run.is_pruned:
            return False
        earlier = {uid for uid, place in self.places.items() if place < self.places[run.uid]}
        return self._last_passed_under(result.source.mark, run, result.x, earlier)

    def merge(self, sources, places):
        """Takes in other stores. `places` is the order afterwards, which lacks the pruned runs that stay away."""
        news = [uid for source in sources for uid in source.latest if uid not in self.runs]
        for theirs in (run for source in sources for run in source.kept):
            ours = self.runs.get(theirs.uid)
            if ours is None or (ours.is_pruned and ours.uid in places):
                self.runs[theirs.uid] = copy.deepcopy(theirs)
            elif not ours.is_pruned:
                failures = {x: result for x, result in theirs.results.items() if result.status == "mismatch"}
                ours.results = theirs.results | ours.results | failures
                ours.has_loaded |= theirs.has_loaded
                ours.has_ended |= theirs.has_ended
        if places != self.places:
            self.latest = news
        self.places = places

    def take_new_failures(self, stored):
        """Takes an `xfail` for a failure where the product does. `why_red` says where it must."""
        for run in self.kept:
            for x, result in run.results.items():
                if (result.status, stored.get((run.uid, x))) == ("xfail", "mismatch"):
                    run.results[x] = result._replace(status="mismatch")

    def why_red(self, name):
        """Yields each reason why a night is surely red. An untagged shard may be completed by any other."""
        night = self.night(name)
        company = night
        if night[0].command.shard and not night[0].command.tag:
            company = [run for run in self.kept if run.command.shard and not run.command.tag]
        for run in night:
            if run.has_failed:
                yield "a failure"
            if has_gap(run, company):
                yield "a gap"
            if any(self._was_excused_elsewhere(run, result) for result in run.results.values()):
                yield "a new failure that a host without the history excused"
            for result in run.timed:
                yield from self._why_time_is_red(run, result)

    def why_latest_is_red(self):
        """Yields each reason why a report with no tag and no run is surely red."""
        for uid in self.latest:
            run = self.runs[uid]
            if not (run.command.tag or run.has_ended):
                yield "a command that did not finish"
            yield from self.why_red(run.night)
        last_runs = {run.command.module: run for run in self.sweeps}
        for run in last_runs.values():
            is_unfinished = not (run.command.tag or run.has_ended)
            if run.host == self.host and (run.has_failed or is_unfinished):
                yield "a suite whose latest run is red"

    def is_surely_green(self, tag):
        """Returns whether nothing about a tag is in doubt. Without this, a product that was always red would pass."""
        night = self.night(tag)
        if any(self.why_red(tag)) or not all(run.has_ended and run.results and not run.is_pruned for run in night):
            return False
        versions = {(run.command.module, result.source) for run in night for result in run.results.values()}
        if len(versions) > len({run.command.module for run in night}):
            return False
        commands = {run.command for run in night}
        halves = {asked._replace(shard=shard) for asked in commands if asked.shard for shard in ("1/2", "2/2")}
        return halves <= commands and all(self._is_surely_in_time(run, result) for run in night for result in run.timed)

    def _why_time_is_red(self, run, result):
        earlier = self._earlier_times(run, result.x, gates_only=bool(run.command.tag))
        anywhere = self._earlier_times(run, result.x, gates_only=False)
        alike = self._last_on(result.host, earlier)
        if result.is_slow and alike and not any(before.is_slow for before in alike):
            yield "a slowdown"
        if earlier and not self._last_on(result.host, anywhere):
            yield "a time that cannot be compared"

    def _is_surely_in_time(self, run, result):
        if not self._earlier_times(run, result.x, gates_only=False):
            return True
        alike = self._last_on(result.host, self._earlier_times(run, result.x, gates_only=True))
        is_standing = not self.pinned and all(before.is_slow for before in alike)
        return bool(alike) and (is_standing or not result.is_slow)

    def _earlier_times(self, run, x, *, gates_only):
        """Returns a vector's timed results on earlier nights, each with its night's place. A gate has a tag or a pin."""
        place_of = {other.night: self.places[other.uid] for other in self.sweeps}
        found = []
        for other in self.sweeps:
            counts = other.command.tag or other.uid in self.pinned or not gates_only
            is_earlier = place_of[other.night] < place_of.get(run.night, 0)
            if counts and is_earlier and other.command.module == run.command.module:
                found += [(place_of[other.night], result) for result in other.timed if result.x == x]
        return found

    @staticmethod
    def _last_on(host, times):
        """Returns those of some times that are of the last night to have any from a host."""
        on_host = [(place, result) for place, result in times if result.host == host]
        last = max((place for place, _ in on_host), default=None)
        return [result for place, result in on_host if place == last]
