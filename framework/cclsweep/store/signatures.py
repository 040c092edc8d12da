"""Signatures, by which failures with one cause are told from others, within a night and from night to night."""

import re

from cclsweep.text import one_line

_PATH = r"(?<![\w)])(?:\.{0,2}/[\w.+@~-]+){2,}(?::\d+)*"
_SOURCE_FILE = r"(?:[\w.+-]+/)*[\w.+-]+\.(?:[ch]pp|cc|h|py)\b(?::\d+)*"
# What differs between two failures of one cause, and what a signature has in its place. The order matters.
_INCIDENTAL = [
    (re.compile(f"{_PATH}|{_SOURCE_FILE}"), "<path>"),
    # Addresses and hashes.
    (re.compile(r"\b0x[0-9a-fA-F]+\b|\b(?=[a-f]*\d)[0-9a-f]{8,}\b"), "N"),
    # The ids of a fabric's meshes and devices.
    (re.compile(r"\b([MD])\d+\b"), r"\1N"),
    (re.compile(r"(?<![\w])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?:x\d+)*"), "N"),
    # A shape, of whatever rank.
    (re.compile(r"N(?:[,-] ?N)+"), "N"),
    # A shard spec.
    (re.compile(r" \(N on N, \w+ order\)"), ""),
]


def signature(status: str, message: str) -> str:
    """Returns text that is equal for failures with one cause: the first line, less its paths, addresses and figures."""
    lines = [line.strip() for line in message.strip().split("\n", 2)]
    # "failed:" alone names no cause.
    telling = lines[:2] if lines[0].endswith(":") else lines[:1]
    text = " ".join(telling)[:1000]
    for pattern, replacement in _INCIDENTAL:
        text = pattern.sub(replacement, text)
    return one_line(f"{status}: {text}", 400)
