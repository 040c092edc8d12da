"""The text of `ops`, `fields` and `machines`."""

import shutil
import textwrap
from collections.abc import Iterable, Sequence

from tabulate import tabulate

from cclsweep.answers import FieldInfo, MachineInfo, OpInfo

_WIDEST = 120
_NAME_WIDTH = 24
_MOST_OPS_NAMED = 6


def ops_text(ops: Sequence[OpInfo]) -> str:
    lines = []
    for op in ops:
        lines += _entry(op.name, [first_sentence(op.help), f"Calls: {calls_of(op)}."])
    return "\n".join([*lines, "", "`sweep fields OP` says more of one, and lists its fields."])


def first_sentence(text: str) -> str:
    sentence, stop, _ = text.partition(". ")
    return sentence + stop.strip()


def calls_of(op: OpInfo) -> str:
    """Returns an op's apis, each with ttnn's name for it if that says more."""
    names = {api: name for api, name in op.ttnn_names.items() if name != op.name}
    return ", ".join(f"{api} (`{names[api]}`)" if api in names else api for api in op.apis)


def fields_text(fields: Sequence[FieldInfo], op: OpInfo | None) -> str:
    """Returns the fields that only some ops have, and then the others. With `op`, it is described first."""
    lines = _op_in_full(op) if op else []
    for heading, is_common in (("Its own fields:" if op else "Of some ops:", False), ("Common fields:", True)):
        chosen = [field for field in fields if field.is_common == is_common and not (op and field.name == "op")]
        if chosen:
            lines += ["", heading]
        for field in chosen:
            names_ops = op is None and not is_common and len(field.ops) <= _MOST_OPS_NAMED
            of_ops = f"Of {', '.join(field.ops)}." if names_ops else ""
            lines += _entry(f"  {field.name}", [" ".join([field.help, *values_of(field), of_ops]).strip()])
    return "\n".join(lines).strip()


def values_of(field: FieldInfo) -> list[str]:
    """Returns sentences on a field's values and its default."""
    sentences = []
    if field.choices and field.name != "op":
        sentences.append(f"One of {', '.join(f'`{choice}`' for choice in field.choices)}.")
    if field.default is not None:
        sentences.append(f"Default: `{field.default}`.")
    return sentences


def _op_in_full(op: OpInfo) -> list[str]:
    lines = [
        *_wrapped(f"{op.name}: {op.help}".rstrip(": "), ""),
        "",
        "Its calls, chosen with api=:",
    ]
    for api in op.apis:
        name = f"ttnn's {op.ttnn_names[api]}." if api in op.ttnn_names else ""
        obeyed = f"It obeys {', '.join(op.honours[api])}." if op.honours[api] else ""
        lines += _entry(f"  {api}", [f"{name} {obeyed}".strip()])
    return lines


def machines_text(machines: Iterable[MachineInfo]) -> str:
    rows = [
        {
            "name": machine.name,
            "arch": machine.arch,
            "chips": machine.chips,
            "mesh": machine.mesh + (" torus" if machine.torus else ""),
            "links": machine.links,
            "cores": machine.cores,
            "simulated": "yes" if machine.simulated else "no",
        }
        for machine in machines
    ]
    table = tabulate(rows, "keys", disable_numparse=True)
    return f"{table}\n\n--machine also takes the path of a tt-umd cluster descriptor."


def _entry(name: str, paragraphs: Iterable[str]) -> list[str]:
    """Returns a name with some paragraphs beside it, or under it if it is long."""
    lines = [line for paragraph in paragraphs for line in _wrapped(paragraph, " " * _NAME_WIDTH)]
    if not lines or len(name) >= _NAME_WIDTH - 1:
        return [name, *lines]
    return [name + lines[0][len(name) :], *lines[1:]]


def _wrapped(text: str, indent: str) -> list[str]:
    width = min(_WIDEST, max(60, shutil.get_terminal_size((_WIDEST, 0)).columns))
    return textwrap.wrap(
        text.replace("`", ""), width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )
