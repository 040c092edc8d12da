"""An outcome is what a worker sends back for a task."""

from dataclasses import dataclass

from cclsweep.ccl.placement import RanAs
from cclsweep.errors import SweepError
from cclsweep.statuses import Status
from cclsweep.store.records import Json


@dataclass
class Outcome:
    """An outcome is one attempt at a vector, before the vector's mark has been applied."""

    status: Status
    message: str = ""
    traceback: str = ""
    log: str = ""
    call: str = ""
    output_shape: list[int] | None = None
    perf: Json | None = None
    ran_as: RanAs | None = None
    # The op returned, whatever went wrong afterwards.
    op_ran: bool = False
    # What the machine did on an earlier try.
    machine_fault: str = ""
    # A mistake in the test, such as a NameError. No mark excuses it.
    defect: bool = False
    # The test raised it, and not the code under test, so a must_reject with no `matching` does not take it.
    raised_by_test: bool = False
    # A mistake in cclsweep itself. It stops the run, and is blamed on no vector.
    internal: bool = False
    # Something that no reset can mend, such as the wrong machine, a missing compiler or cards that are in use.
    stops_run: SweepError | None = None
    # It ran out of memory beside the programs of earlier vectors, so those were dropped and it ran again.
    emptied_cache: bool = False
    # The worker has ended, or cannot be trusted to close its devices.
    fatal: bool = False
    worker: str = ""
    duration_s: float = 0.0
