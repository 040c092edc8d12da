"""The evidence of a hang or a crash, as every report words it."""

from cclsweep.store.records import Evidence


def evidence_parts(evidence: Evidence) -> list[tuple[str, str]]:
    """Returns the title and the text of each part that there is."""
    parts = [
        ("Python stack", evidence.get("stack", "")),
        ("Kernels that it had built", "\n".join(evidence.get("kernels", []))),
        ("tt-triage", evidence.get("triage", "")),
    ]
    parts += [(f"End of {file}", text) for file, text in evidence.get("logs", {}).items()]
    return [(title, text) for title, text in parts if text]
