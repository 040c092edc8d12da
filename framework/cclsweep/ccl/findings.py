"""Open faults in ttnn, as known failures that every collective suite gets. docs/findings.md lists them."""

from cclsweep.space.rules import Rule

FINDINGS: list[Rule] = []
