"""What a green verdict does not say, and every report must.

A result that replaced a machine fault. The vector is not blamed, but one that does this every night is worth a look.
"""

from cclsweep.analysis.summary import Summary
from cclsweep.statuses import Flag
from cclsweep.store.records import Result


def after_machine_faults(summary: Summary) -> list[Result]:
    """Returns the results that replaced a machine fault. A repeat is among them, or its fault would go unseen."""
    if not summary.after_machine_faults:
        return []
    results = summary.store.results(summary.night.runs)
    return [result for result in results if result.flag is Flag.AFTER_MACHINE_FAULT]
