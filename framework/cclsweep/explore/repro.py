"""This module writes a script that repeats cases with ttnn and numpy alone, and is fit for a public issue."""

import re
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Mapping
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, StrictUndefined

from cclsweep.cases.case import Case
from cclsweep.cases.checker import Label, label_of, wanted_labels, wrong_label
from cclsweep.cases.data import host_dtype, maker, turns_per_lap
from cclsweep.cases.derived import case_of, params_of
from cclsweep.cases.reference import pieces_of, region_of, within_rounding, wrong_in
from cclsweep.cases.symbol import Script, Unwritable, written
from cclsweep.cases.tensors import Memory, TensorSpec
from cclsweep.errors import Exit, SweepError
from cclsweep.explore.definitions import Definitions, is_literal
from cclsweep.explore.subject import Subject
from cclsweep.run.cards import holding_cards
from cclsweep.space.formula import located
from cclsweep.space.values import show_all
from cclsweep.statuses import Status
from cclsweep.targets import ttnn_objects as objects
from cclsweep.targets.catalog import choose_target
from cclsweep.targets.environment import provenance, worker_environment
from cclsweep.targets.testbed import SLOW_DISPATCH, Testbed
from cclsweep.text import count
from cclsweep.worker.collective import seed_of

_TEMPLATE = Path(__file__).with_name("repro.py.jinja")
# No copied function or constant may take a name that the script has at its top, or where it calls them.
_SCRIPTS_OWN = (
    *("os", "sys", "np", "ttnn", "ON_MOCK", "Piece", "describe", "check", "parent", "mesh", "out_memory", "asked"),
    *("semaphores", "buffers", "answer", "members", "group", "position", "turn", "device", "inputs", "on_host"),
    *("tensor", "further", "output", "fresh", "held", "trace", "read", "SimpleNamespace", "manager", "sub_device"),
    *("calls", "each", "lap", "enqueue_all", "persistent", "earlier", "problem", "faulthandler"),
)


class _Written(NamedTuple):
    """This is one case, as the pieces of source that the template puts together."""

    case: Case
    out_memory: str
    asked: str
    buffers: list[str]
    inputs: list[str]
    on_host: list[str]
    uploads: str
    reference: str
    semaphore: str
    sub_devices: str
    call: str
    call_reusing: str
    persistent: str


def script_for(subject: Subject, settings: Testbed) -> str:
    """Returns a script that runs any cases that the subject needs first, and then it, on one mesh and one cache.

    No host name, path or log goes in: the failure is described by its signature.
    """
    subjects = [*subject.earlier, subject]
    cases = [case_of(each.values, settings.machine) for each in subjects]
    placement, origin = cases[-1].placement, subject.run or provenance(settings)
    if any(case.placement != placement for case in cases):
        raise SweepError("one script opens one mesh, and these cases need different meshes or fabrics.")
    definitions = Definitions([*_SCRIPTS_OWN, *(f"{name}_{n}" for name in ("case", "step") for n in range(1, 200))])
    for function in (pieces_of, region_of, wrong_in, label_of, wrong_label):
        definitions.name_of(function, function.__name__)
    parts = [_written(case, seed_of(each.vector_id), definitions) for case, each in zip(cases, subjects, strict=True)]
    with_trace = any(case.trace for case in cases)
    jinja = Environment(trim_blocks=True, lstrip_blocks=True, undefined=StrictUndefined, keep_trailing_newline=True)
    return jinja.from_string(_TEMPLATE.read_text()).render(
        cases=parts,
        turns_per_lap=turns_per_lap,
        deadline=_deadline(subject, settings),
        open_seconds=settings.target.open_seconds,
        header=_comment(subject, settings, origin.versions, origin.environment),
        definitions=definitions.statements,
        set_fabric=written(lambda ttnn: objects.set_fabric(ttnn, placement), "ttnn"),
        parent=written(lambda ttnn: objects.open_parent(ttnn, placement, with_trace), "ttnn"),
        block=written(lambda ttnn, parent: objects.cut_block(ttnn, parent, placement), "ttnn", "parent"),
        unfold=written(lambda ttnn, mesh: objects.unfold(ttnn, mesh, placement), "ttnn", "mesh"),
    )


def _deadline(subject: Subject, settings: Testbed) -> float | None:
    """Returns the seconds after which the script of a hang gives up a call. Any other script may take its time."""
    if not (subject.result and subject.result.signature.startswith(Status.HANG)):
        return None
    run, target = subject.run, settings.target
    waited = ceil(subject.result.duration_s) if run and run.target == target.name else 0
    return target.compile_seconds + (waited or target.vector_seconds)


def _written(case: Case, seed: int, definitions: Definitions) -> _Written:
    name, tensors = case.collective.name, case.tensors
    if case.api not in case.collective.calls:
        raise SweepError(f"ttnn has no {case.api} call for {name}, so there is nothing to reproduce.")
    try:
        calls = [case.statements(reusing=each, assigned_to="output") for each in (False, case.reuse_buffers)]
        calls.append(case.statements(assigned_to="persistent", of_persistent=True))
    except Exception as error:
        why = str(error) if isinstance(error, Unwritable) else located(error)
        raise SweepError(f"no script can hold the {case.api} call of {name}: {why}.") from None
    try:
        inputs = [_input(case, seed, number, definitions) for number in range(len(tensors.inputs))]
        answering = case.collective._reference
        arguments = answering.arguments(case.names, position=_Name("position"), group=_Name("group"))
        reference = _call_of(answering.function, "reference", definitions, "*members", arguments)
        if case.rounding:
            bounded = definitions.name_of(within_rounding, within_rounding.__name__)
            reference = f"{bounded}(lambda members: {reference}, members, *{tuple(case.rounding)})"
    except SweepError as error:
        raise SweepError(
            f"a script has only ttnn and numpy, so it cannot hold the reference or the data of {name}: {error}. "
            "Write them as plain functions that use numpy, constants and other such functions."
        ) from None
    # Equal outputs are written once.
    each_output = [_asked(spec, label, case) for spec, label in zip(tensors.outputs, wanted_labels(case), strict=True)]
    is_repeated = len(set(each_output)) == 1 < len(each_output)
    asked = f"[{each_output[0]}] * {len(each_output)}" if is_repeated else f"[{', '.join(each_output)}]"
    sub_devices = None if case.sub_device == "none" else partial(objects.sub_device_manager, cores=case.sub_device)
    uploads = (
        f"ttnn.to_device(on_host[{n}], mesh, memory_config={_memory(s.memory)})" for n, s in enumerate(tensors.inputs)
    )
    return _Written(
        case,
        _memory(case.out_memory),
        asked,
        [_allocated(spec) for spec in tensors.buffers],
        inputs,
        [_on_host(spec, number) for number, spec in enumerate(tensors.inputs)],
        f"[{', '.join(uploads)}]",
        reference,
        written(partial(objects.semaphore, case=case), "ttnn", "mesh"),
        written(sub_devices, "ttnn", "mesh") if sub_devices else "",
        *calls,
    )


class _Name(str):
    """This is an argument that the script holds in a variable."""

    def __repr__(self) -> str:
        return str(self)


def _call_of(function: Any, role: str, definitions: Definitions, leading: str, arguments: Mapping[str, Any]) -> str:
    for name, value in arguments.items():
        if not (isinstance(value, _Name) or is_literal(value)):
            raise SweepError(f"it reads '{name}', which is a {type(value).__name__} of cclsweep's own")
    own_name = getattr(function, "__name__", role)
    name = definitions.name_of(function, own_name if re.fullmatch(r"\w+", own_name) else role)
    return f"{name}({', '.join(filter(None, [leading, *(f'{key}={value!r}' for key, value in arguments.items())]))})"


def _input(case: Case, seed: int, number: int, definitions: Definitions) -> str:
    make = maker(case, seed, number)
    made = _call_of(make.function, "data", definitions, "", make.arguments | {n: _Name(n) for n in make.varies_by})
    if case.tensors.makers[number]:
        made = f"np.array({made}, {host_dtype(case.tensors.inputs[number].dtype)!r}, order='C')"
    return f"[{made} for device in range({case.mesh_size})]"


def _memory(memory: Memory) -> str:
    return written(lambda ttnn: objects.memory_config(ttnn, memory), "ttnn")


def _asked(spec: TensorSpec, label: Label, case: Case) -> str:
    script = Script()
    memory = script.symbol("out_memory" if spec.memory == case.out_memory else _memory(spec.memory))
    return script.source((spec.shape, *objects.dtype_and_layout(script.symbol("ttnn"), spec), memory, label))


def _allocated(spec: TensorSpec) -> str:
    return written(lambda ttnn, mesh: objects.allocated(ttnn, mesh, spec), "ttnn", "mesh")


def _on_host(spec: TensorSpec, number: int) -> str:
    names = ("ttnn", "mesh", f"np.concatenate(inputs[{number}])")
    return written(lambda ttnn, mesh, stacked: objects.host_tensor(ttnn, mesh, spec, stacked), *names)


def run_script(script: str, subject: Subject, settings: Testbed) -> Exit:
    """Runs a subject's script in the environment that its worker would have."""
    settings = settings.serving(subject.wants_fast_dispatch)
    choose_target(settings.target.name, settings.machine)
    with holding_cards(settings), tempfile.TemporaryDirectory(prefix="cclsweep-") as scratch:
        path = Path(scratch, "repro.py")
        path.write_text(script)
        code = subprocess.run([sys.executable, path], env=worker_environment(settings, Path(scratch))).returncode
    return Exit.FAILED if code else Exit.OK


def _comment(subject: Subject, settings: Testbed, versions: dict[str, str], environment: dict[str, str]) -> str:
    result = subject.result
    if settings.serving(subject.wants_fast_dispatch).has_fast_dispatch:
        # The run's other vectors may have had slow dispatch.
        environment = {name: value for name, value in environment.items() if name != SLOW_DISPATCH}
    paragraphs = [
        f"Case: {show_all(params_of(subject.values, settings.machine))}",
        f"It passes alone, and fails after the {count(len(subject.earlier), 'case')} before it."
        * bool(subject.earlier),
        f"Seen on {result.target} ({settings.machine.title}): {result.signature or result.status}" if result else "",
        "Versions: " + ", ".join(f"{name} {version}" for name, version in versions.items()),
        f"Environment: {show_all(environment) or 'defaults'}",
    ]
    lines = (textwrap.wrap(text, 116, subsequent_indent="  ", break_on_hyphens=False) for text in paragraphs)
    return "\n".join(f"# {line}" for wrapped in lines for line in wrapped)
