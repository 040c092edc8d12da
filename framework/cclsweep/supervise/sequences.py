"""This module finds the earlier vectors that a failure needs, when it shows only on a cache that they have used."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from cclsweep.execute.outcome import Outcome
from cclsweep.execute.task import Task
from cclsweep.statuses import Flag
from cclsweep.store.records import Predecessor, Result
from cclsweep.supervise.devices import DeviceSession
from cclsweep.text import count

# Each trial opens the mesh afresh, since what an earlier vector leaves behind may not be in the cache.
_MOST_TRIALS = 40
_LIKELIEST = 2


def with_what_it_needs(
    result: Result,
    task: Task,
    earlier: Sequence[Task],
    devices: DeviceSession,
    signature_of: Callable[[Outcome], str],
    before_each: Callable[[], None],
) -> Result:
    """Returns a failure with the fewest earlier vectors that bring it back, or as it was if they all do not."""

    def fails_after(sequence: Sequence[Task]) -> bool:
        before_each()
        devices.retire_worker()
        for each in sequence:
            devices.attempt(replace(each, starts_afresh=False))
        outcome = devices.attempt(replace(task, starts_afresh=False))
        return len(devices.earlier) == len(sequence) and signature_of(outcome) == result.signature

    # A cache key that leaves out a field confuses cases that differ in little else.
    alike = sorted(reversed(earlier), key=lambda each: len(each.vector.texts.items() ^ task.vector.texts.items()))
    needed = next(([each] for each in alike[:_LIKELIEST] if fails_after([each])), None)
    if needed is None and len(earlier) > 1 and fails_after(earlier):
        needed = shortest(list(earlier), fails_after)
    devices.retire_worker()
    if needed is None:
        return result
    machine = devices.settings.machine
    after = [
        Predecessor(module=e.module, suite=e.suite, vector_id=e.vector.id, params=e.params(machine)) for e in needed
    ]
    ids = ", ".join(each.vector.id for each in needed[:10])
    remark = f"it passes alone, and fails after {count(len(needed), 'vector')} on the same cache: {ids}"
    return replace(result, flag=Flag.NEEDS_EARLIER, after=after, message=f"{result.message}\n{remark}")


def shortest(sequence: list[Task], fails_after: Callable[[Sequence[Task]], bool]) -> list[Task]:
    """Returns a part of a failing sequence from which no vector can be taken, unless the trials run out first."""
    size, trials = len(sequence), 0
    while size > 1:
        size, start = (size + 1) // 2, 0
        while start < len(sequence) and trials < _MOST_TRIALS:
            rest = sequence[:start] + sequence[start + size :]
            trials += bool(rest)
            if rest and fails_after(rest):
                sequence = rest
            else:
                start += size
    return sequence
