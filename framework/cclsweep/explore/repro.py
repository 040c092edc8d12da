"""Writes a script that repeats a case with ttnn and numpy alone, and is fit for a public issue.

Almost nothing in a script is written twice, so it cannot drift from what the runner does. It has three sources:

- Statements that call ttnn come from running the runner's own functions on symbols (cases/symbol.py).
- The op's reference, the functions that make data, and the checker's comparisons are copied (definitions.py).
- The loop of calls and checks round them is the template, repro.py.jinja.

A script lays guards, or counts memory, only if the failure may need that. So the others stay short.

No host name, path or log goes in: the failure is described by its signature.
"""

import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Mapping
from functools import partial
from math import ceil
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from cclsweep.cases.case import Case
from cclsweep.cases.checker import Label, expected_labels, label_of, wrong_label
from cclsweep.cases.data import host_dtype, recipe_for, turns_per_lap
from cclsweep.cases.derived import case_of, params_of
from cclsweep.cases.field import Function
from cclsweep.cases.finding import STRAY_WRITE
from cclsweep.cases.reference import pieces_of, region_of, within_rounding, wrong_in
from cclsweep.cases.symbol import Script, Unwritable, written
from cclsweep.cases.tensors import USUAL_MAPPER, Memory, TensorSpec
from cclsweep.errors import Exit, SweepError
from cclsweep.explore.definitions import Definitions, is_literal
from cclsweep.explore.subject import Subject
from cclsweep.run.cards import holding_cards
from cclsweep.space.formula import located
from cclsweep.space.values import show_all
from cclsweep.statuses import Status
from cclsweep.store.records import Result
from cclsweep.targets import guards
from cclsweep.targets import ttnn_objects as objects
from cclsweep.targets.catalog import choose_target
from cclsweep.targets.environment import provenance, worker_environment
from cclsweep.targets.testbed import SLOW_DISPATCH, Testbed
from cclsweep.text import count
from cclsweep.worker.collective import seed_of
from cclsweep.worker.side_effects import LEAK, Rooms, leak_between, rooms_of, unguarded

_TEMPLATE = Path(__file__).with_name("repro.py.jinja")
# The template calls these by their own names.
_CHECKERS_FUNCTIONS = (pieces_of, region_of, wrong_in, label_of, wrong_label)
_GUARDS_FUNCTIONS = (
    guards.in_order,
    guards.fill_guard,
    guards.lay_guards,
    guards.staying,
    guards.intermediates_in,
    guards.read_guards,
    guards.stray_write,
)
_LEAKS_FUNCTIONS = (objects.allocated_bytes, leak_between)
# No copied function or constant may take a name that the template has at its top, or in the function of a case.
_TOP_LEVEL_NAMES = """
    faulthandler os sys SimpleNamespace np ttnn ON_MOCK Piece describe read check parent mesh earlier problem
    check_guards before failure gc strays
"""
_NAMES_IN_A_CASE = """
    manager sub_device out_memory out_memories asked answer members group position semaphores buffers persistent handles
    calls call enqueue_all lap turn device inputs on_host tensor further output fresh held trace
    guards output_rooms graph rooms guard
"""
_MOST_STEPS = 200
_COMMENT_WIDTH = 116


def script_for(subject: Subject, testbed: Testbed) -> str:
    """Returns a script that runs any cases that the subject needs first, and then it, on one mesh and one cache.

    Raises SweepError if a case's op has a function that no script can hold.
    """
    subjects = [*subject.earlier, subject]
    cases = [case_of(one.values, testbed.machine) for one in subjects]
    placement = cases[-1].placement
    if any(case.placement != placement for case in cases):
        raise SweepError("one script opens one mesh, and these cases need different meshes or fabrics.")

    definitions = Definitions(_reserved_names(len(cases)))
    guarded = _guarded_memories(subject)
    counts_memory = bool(subject.result and _has_line(subject.result.message, LEAK))
    functions: list[Function] = [*_CHECKERS_FUNCTIONS]
    if guarded:
        definitions.add_record(guards.Room)
        definitions.add_record(guards.Guard)
        functions += _GUARDS_FUNCTIONS
    if counts_memory:
        functions += _LEAKS_FUNCTIONS
    for function in functions:
        definitions.name_of(function, function.__name__)
    sources = []
    for case, one in zip(cases, subjects, strict=True):
        sources.append(_source_of(case, seed_of(one.vector_id), definitions))

    with_trace = any(case.trace for case in cases)
    jinja = Environment(trim_blocks=True, lstrip_blocks=True, undefined=StrictUndefined, keep_trailing_newline=True)
    return jinja.from_string(_TEMPLATE.read_text()).render(
        header=_header(subject, testbed),
        definitions=definitions.statements,
        sources=sources,
        guarded=guarded,
        counts_memory=counts_memory,
        call_deadline=_call_deadline(subject, testbed),
        open_deadline=testbed.target.open_seconds,
        set_fabric=written(partial(objects.set_fabric, placement=placement), "ttnn"),
        open_parent=written(partial(objects.open_parent, placement=placement, with_trace=with_trace), "ttnn"),
        cut_block=written(partial(objects.cut_block, placement=placement), "ttnn", "parent"),
        unfold=written(partial(objects.unfold, placement=placement), "ttnn", "mesh"),
    )


def run_script(script: str, subject: Subject, testbed: Testbed) -> Exit:
    """Runs a subject's script in the environment that its worker would have."""
    testbed = testbed.serving(subject.wants_fast_dispatch)
    choose_target(testbed.target.name, testbed.machine)  # raises if this host cannot run it
    with holding_cards(testbed), tempfile.TemporaryDirectory(prefix="cclsweep-") as scratch:
        path = Path(scratch, "repro.py")
        path.write_text(script)
        done = subprocess.run([sys.executable, path], env=worker_environment(testbed, Path(scratch)))
    return Exit.FAILED if done.returncode else Exit.OK


def needs_data(result: Result) -> bool:
    """Returns whether a result failed on what the kernels wrote."""
    return "wrong data" in result.signature or STRAY_WRITE in result.signature


def _guarded_memories(subject: Subject) -> list[str]:
    """Returns where a script lays guards. Wrong data may depend on where they made the tensors lie."""
    result = subject.result
    if not (result and (needs_data(result) or _has_line(result.message, STRAY_WRITE))):
        return []
    return [memory for memory in guards.GUARDED_MEMORIES if not _has_line(result.message, unguarded(memory))]


def _has_line(message: str, start: str) -> bool:
    return any(line.startswith(start) for line in message.splitlines())


def _reserved_names(cases: int) -> list[str]:
    names = _TOP_LEVEL_NAMES.split() + _NAMES_IN_A_CASE.split()
    names += [f"case_{number}" for number in range(1, cases + 1)]
    names += [f"step_{number}" for number in range(1, _MOST_STEPS)]
    return names


def _header(subject: Subject, testbed: Testbed) -> str:
    """Returns the comment that opens a script: the case, what was seen, and with which software."""
    origin = subject.run or provenance(testbed)
    versions = ", ".join(f"{name} {version}" for name, version in origin.versions.items())
    environment = dict(origin.environment)
    if testbed.serving(subject.wants_fast_dispatch).has_fast_dispatch:
        # The run's other vectors may have had slow dispatch.
        environment.pop(SLOW_DISPATCH, None)

    paragraphs = [f"Case: {show_all(params_of(subject.values, testbed.machine))}"]
    if subject.earlier:
        paragraphs.append(f"It passes alone, and fails after the {count(len(subject.earlier), 'case')} before it.")
    result = subject.result
    if result:
        paragraphs.append(f"Seen on {result.target} ({testbed.machine.title}): {result.signature or result.status}")
    paragraphs.append(f"Versions: {versions}")
    paragraphs.append(f"Environment: {show_all(environment) or 'defaults'}")

    lines = []
    for paragraph in paragraphs:
        lines += textwrap.wrap(paragraph, _COMMENT_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    return "\n".join(f"# {line}" for line in lines)


def _call_deadline(subject: Subject, testbed: Testbed) -> float | None:
    """Returns the seconds after which the script of a hang gives up a call. Any other script may take its time."""
    result = subject.result
    if not result or not result.signature.startswith(Status.HANG):
        return None
    target = testbed.target
    # How long the runner waited is a guide only on the target where it did.
    hung_on_this_target = subject.run is not None and subject.run.target == target.name
    if hung_on_this_target and result.duration_s:
        return target.compile_seconds + ceil(result.duration_s)
    return target.compile_seconds + target.vector_seconds


class _CaseSource(NamedTuple):
    """One case, as the pieces of Python that the template puts together."""

    case: Case
    turns_per_lap: int
    rooms: Rooms
    reuses_output: bool
    # Expressions. `sub_device_manager` is empty if the case has no sub-device.
    sub_device_manager: str
    out_memory: str
    semaphore: str
    asked: str
    reference: str
    # Expressions, one for each output. There are none if no statement reads them.
    out_memories: list[str]
    # Expressions, one for each buffer.
    buffers: list[str]
    # Expressions, one for each input: its arrays, its tensor on the host, and its tensor on the mesh.
    arrays: list[str]
    on_host: list[str]
    on_device: list[str]
    # Statements. The calls set `output`. `label_input` is empty if the upload's own label serves.
    label_input: str
    first_call: str
    later_call: str
    set_persistent: str
    # It is empty if the op has none.
    set_handles: str


def _source_of(case: Case, seed: int, definitions: Definitions) -> _CaseSource:
    op = case.collective
    inputs = case.tensors.inputs
    if case.api not in op.calls:
        raise SweepError(f"ttnn has no {case.api} call for {op.name}, so there is nothing to reproduce.")
    try:
        first_call = case.statements(assigned_to="output")
        later_call = case.statements(reusing=case.reuse_buffers, assigned_to="output")
        set_persistent = case.persistent_statements()
        set_handles = case.handles_statements()
    except Exception as error:
        why = str(error) if isinstance(error, Unwritable) else located(error)
        raise SweepError(f"no script can hold the {case.api} call of {op.name}: {why}.") from None
    try:
        arrays = [_arrays(case, seed, number, definitions) for number in range(len(inputs))]
        reference = _reference(case, definitions)
    except SweepError as error:
        raise SweepError(
            f"a script has only ttnn and numpy, so it cannot hold the reference or the data of {op.name}: {error}. "
            "Write them as plain functions that use numpy, constants and other such functions."
        ) from None
    reads_out_memories = "out_memories[" in first_call + later_call + set_persistent
    return _CaseSource(
        case=case,
        turns_per_lap=turns_per_lap(case.burst),
        rooms=rooms_of(case),
        reuses_output=first_call != later_call,
        sub_device_manager=_sub_device_manager(case),
        out_memory=_memory_config(case.out_memory),
        semaphore=written(partial(objects.semaphore, case=case), "ttnn", "mesh"),
        asked=_asked(case),
        reference=reference,
        out_memories=[_memory_config(spec.memory) for spec in case.tensors.outputs if reads_out_memories],
        buffers=[written(partial(objects.allocated, spec=spec), "ttnn", "mesh") for spec in case.tensors.buffers],
        arrays=arrays,
        on_host=[_tensor(objects.host_tensor, spec, f"np.concatenate(inputs[{n}])") for n, spec in enumerate(inputs)],
        on_device=[_tensor(objects.on_device, spec, f"on_host[{n}]") for n, spec in enumerate(inputs)],
        label_input=_label_input(case),
        first_call=first_call,
        later_call=later_call,
        set_persistent=set_persistent,
        set_handles=set_handles,
    )


def _sub_device_manager(case: Case) -> str:
    if case.sub_device == "none":
        return ""
    return written(partial(objects.sub_device_manager, cores=case.sub_device), "ttnn", "mesh")


def _label_input(case: Case) -> str:
    if case.mesh_mapper == USUAL_MAPPER:
        return ""
    return written(
        lambda ttnn, mesh, tensor: objects.label_as_mapped(ttnn, mesh, case.mesh_mapper, tensor),
        "ttnn",
        "mesh",
        "tensor",
    )


def _memory_config(memory: Memory) -> str:
    return written(partial(objects.memory_config, memory=memory), "ttnn")


def _tensor(build: Function, spec: TensorSpec, contents: str) -> str:
    """Returns the source of `build(ttnn, mesh, spec, contents)`, where `contents` is an expression of the script's."""
    return written(lambda ttnn, mesh, symbol: build(ttnn, mesh, spec, symbol), "ttnn", "mesh", contents)


def _asked(case: Case) -> str:
    """Returns a list that has, for each output, its shape, dtype, layout, tile, memory config and label."""
    outputs = zip(case.tensors.outputs, expected_labels(case), strict=True)
    entries = [_asked_of_output(case, spec, label) for spec, label in outputs]
    if len(entries) > 1 and len(set(entries)) == 1:
        return f"[{entries[0]}] * {len(entries)}"
    return f"[{', '.join(entries)}]"


def _asked_of_output(case: Case, spec: TensorSpec, label: Label) -> str:
    script = Script()
    dtype, layout = objects.dtype_and_layout(script.symbol("ttnn"), spec)
    memory = script.symbol("out_memory" if spec.memory == case.out_memory else _memory_config(spec.memory))
    return script.source((spec.shape, dtype, layout, spec.tile, memory, label))


class _Variable(str):
    """An argument that the script holds in a variable, so that it is written without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _arrays(case: Case, seed: int, number: int, definitions: Definitions) -> str:
    """Returns the expression for one input's arrays, by device. It reads the variable `turn`."""
    recipe = recipe_for(case, seed, number)
    arguments = recipe.arguments | {name: _Variable(name) for name in recipe.varies_by}
    array = _call_of_copy(recipe.function, [], arguments, definitions, name_for_lambda="data")
    if case.tensors.makers[number]:
        # An op's own function may return any dtype.
        dtype = host_dtype(case.tensors.inputs[number].dtype)
        array = f"np.array({array}, {dtype!r}, order='C')"
    return f"[{array} for device in range({case.mesh_size})]"


def _reference(case: Case, definitions: Definitions) -> str:
    """Returns the expression for one device's answer. It reads the variables `members`, `group` and `position`."""
    reference = case.collective._reference
    arguments = reference.arguments(case.names, position=_Variable("position"), group=_Variable("group"))
    answer = _call_of_copy(reference.function, ["*members"], arguments, definitions, name_for_lambda="reference")
    if not case.rounding:
        return answer
    bounded = definitions.name_of(within_rounding, within_rounding.__name__)
    return f"{bounded}(lambda members: {answer}, members, *{tuple(case.rounding)})"


def _call_of_copy(
    function: Function,
    positional: list[str],
    keywords: Mapping[str, object],
    definitions: Definitions,
    name_for_lambda: str,
) -> str:
    """Copies a function into the script, and returns a call of it."""
    arguments = list(positional)
    for keyword, value in keywords.items():
        if not (isinstance(value, _Variable) or is_literal(value)):
            raise SweepError(f"it reads '{keyword}', which is a {type(value).__name__} of cclsweep's own")
        arguments.append(f"{keyword}={value!r}")
    own_name = getattr(function, "__name__", "")
    name = definitions.name_of(function, own_name if own_name.isidentifier() else name_for_lambda)
    return f"{name}({', '.join(arguments)})"
