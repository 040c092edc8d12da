"""An op defines one collective: how ttnn is called, on what, and what the right answer is.

An `Op` declares each of its tensors with a `Tensor`. The runner allocates them, and hands them to the op's call as
`Operands`. The checker then compares what the call returns with the op's reference.

An op's arguments are checked here. What its functions read is checked in registry.py, which knows the other fields.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from cclsweep.cases.field import Callback, Field, checked_name, listed
from cclsweep.cases.tensors import ELEMENT_BYTES, SHARDED, Memory, Shape
from cclsweep.errors import SweepError, unknown
from cclsweep.space.formula import Formula, Function
from cclsweep.space.rules import Rule, Stage

Item = TypeVar("Item")

TUNING_NUMBERS = ("chunks_per_sync", "num_workers_per_link", "num_buffers_per_channel")
# Every op has these fields, and a call obeys only those that its op lists in `honours`.
OPTIONAL = (*TUNING_NUMBERS, "sub_device", "out_dtype", "fp32_accumulate")

# The spreads of an output that are not a dim.
SAME = "same"
DIFFERENT = "different"

_TENSOR_CHOICES = {
    "dtype": tuple(ELEMENT_BYTES),
    "layout": ("tile", "row_major"),
    "memory": ("input", "output", "dram", "l1"),
}


def _each_sends_its_share(devices: int) -> float:
    return (devices - 1) / devices


class Op:
    """The definition of a collective. Pass it to `register`, and suites and commands can name it.

    >>> first = Op(
    ...     "from_first",
    ...     calls={"public": lambda ttnn, operands: ttnn.broadcast(operands.tensor, ttnn.MeshCoordinate(0, 0))},
    ...     reference=lambda inputs, position: inputs[0],
    ...     honours_links=[],
    ... )

    After the parameters that are shown here, each function names the fields that it reads, as a rule does.

    help: What each device ends with, in a sentence, for `sweep ops`. Further sentences give its limits.
    calls: By api, with the default first: `call(ttnn, operands)` returns the output, or a list. An api is any name
        for one way to make the call, such as "public" or "async".
    named_only: The apis that take only some tensors. A case gets one only by naming it, and never as a default.
    ttnn_names: By api, the name of the ttnn function that the call makes. A user may type it for the op and that api.
        By default, the async call's is the op's name and `_async`.
    trace_names: By api, any other names that a model's trace has for the call, such as its device op's.
        If that also serves another op, add the attribute that tells them apart: "Norm norm_type=1".
    trace_arguments: For a call whose arguments are not one to a field: given those of a trace, as a dict by name or
        by `arg1`, `arg2` and so on, it returns them by field. It raises SweepError to skip a call that no case says.
    reference: `reference(inputs, position)` returns what the device at that position in its group must hold: an
        array, a list with one for each output, or `Piece`s. It has one parameter before `position` for each input,
        which is a list of arrays by position.
    model: A second reference, written another way, from which the emulator takes its outputs.
    fields: Its own fields. Each is a `Field`, or the name of one that is known already, such as "dim".
    inputs, buffers, outputs: Each returns a list of `Tensor`. By default there is one input, one output like it,
        and no buffer.
    semaphores: By api, how many global semaphores the call needs.
    persistent: By api: `make(ttnn, operands)` allocates what the call keeps under `reuse_buffers`, besides its output.
    needs_persistent: Whether every call is given that, from the first on, with or without `reuse_buffers`. It is for a
        buffer whose size only ttnn can work out. Declare any other in `buffers`, so that guards lie round it.
    handles: `make(ttnn, device)` returns what a call needs that is no tensor and no semaphore, such as a socket.
        `device` is the open mesh. It is made before the timer starts, and the call finds it in `operands.handles`.
    rules: Marks for every vector of the op. A suite's `must_reject` can overrule an `invalid` here.
    findings: Faults of ttnn that only this op meets. See finding.py.
    reduces: Whether it sums its first input, which then holds whole numbers whose sums are exact.
    in_place: Whether it may change its inputs.
    needs_fast_dispatch: Whether its kernels cannot run under slow dispatch, as when its programs wait for one another.
        A simulator is then given fast dispatch.
    topology: "ring" or "line", if it is always one.
    axis_by_axis: Whether, on a 2D mesh with no cluster axis, it sends along one axis at a time. No packet then turns a
        corner, so its fabric there is 1D.
    default_links: The links that its calls use when they are given no count, if that is not all that the chips have.
    honours_links: The apis that take `num_links` and `topology` and obey them. By default, all.
    honours: By api, which of `chunks_per_sync`, `num_workers_per_link`, `num_buffers_per_channel`, `sub_device`,
        `out_dtype` and `fp32_accumulate` the call obeys. A vector that sets any other is invalid. An own field that
        only some calls take is listed here too. `operands.options()` then has it, unless the call names it itself.
    bus_factor: Given the size of the group, bus bandwidth over algorithm bandwidth, as in nccl-tests.
    strategies: By field, what `fuzz` draws for this op in place of the field's own strategy. One that returns None
        leaves that, as it may for the apis that take any tensor.

    A mistake in the definition raises SweepError.
    """

    def __init__(
        self,
        name: str,
        *,
        calls: Mapping[str, Function],
        reference: Function,
        help: str = "",
        named_only: Iterable[str] = (),
        ttnn_names: Mapping[str, str] | None = None,
        trace_names: Mapping[str, Iterable[str]] | None = None,
        trace_arguments: Callable[[dict[str, object]], Mapping[str, object]] = dict,
        model: Function | None = None,
        fields: Iterable[Field | str] = (),
        inputs: Function | None = None,
        buffers: Function | None = None,
        outputs: Function | None = None,
        semaphores: Mapping[str, int] | None = None,
        persistent: Mapping[str, Function] | None = None,
        needs_persistent: bool = False,
        handles: Function | None = None,
        rules: Iterable[Rule] = (),
        findings: Iterable[Rule] = (),
        reduces: bool = False,
        in_place: bool = False,
        needs_fast_dispatch: bool = False,
        topology: str | None = None,
        axis_by_axis: bool = False,
        default_links: int | None = None,
        honours_links: Iterable[str] | None = None,
        honours: Mapping[str, Iterable[str]] | None = None,
        bus_factor: Callable[[int], float] = _each_sends_its_share,
        strategies: Mapping[str, Function] | None = None,
    ) -> None:
        # `with_changes` makes a new op from these. It comes first, while the arguments are the only locals.
        self._arguments: dict[str, Any] = {key: value for key, value in locals().items() if key != "self"}
        self.name = checked_name(name, "an op")
        self.help = help
        self.reference = reference
        self.reduces = reduces
        self.in_place = in_place
        self.needs_persistent = needs_persistent
        self.needs_fast_dispatch = needs_fast_dispatch
        self.topology = topology
        self.axis_by_axis = axis_by_axis
        self.default_links = default_links
        self.trace_arguments = trace_arguments
        self.bus_factor = bus_factor
        try:
            self.calls = _checked_calls(calls)
            self.named_only: tuple[str, ...] = listed(named_only, str, "named_only")
            self.ttnn_names = _ttnn_names(name, ttnn_names or {}, self.calls)
            self.trace_names = _trace_names(trace_names or {}, self.calls)
            self.semaphores = _by_api(semaphores or {}, "semaphores", self.calls)
            self.rules = tuple(overrulable(rule) for rule in listed(rules, Rule, "rules"))
            self.findings: tuple[Rule, ...] = listed(findings, Rule, "findings")

            self._fields: tuple[Field | str, ...] = listed(fields, (Field, str), "fields")
            self.own_fields = tuple(own if isinstance(own, str) else own.name for own in self._fields)

            told = list(self.calls) if honours_links is None else honours_links
            self.honours_links: tuple[str, ...] = listed(told, str, "honours_links")
            self.honours = _checked_honours(_by_api(honours or {}, "honours", self.calls), self.own_fields)

            self._calls = {api: Callback.of(call, f"the {api} call", "ttnn", "operands") for api, call in calls.items()}
            self._persistent = {
                api: Callback.of(make, f"what makes the {api} call's persistent buffers", "ttnn", "operands")
                for api, make in _by_api(persistent or {}, "persistent", self.calls).items()
            }
            self._handles = Callback.of(handles, "what makes its handles", "ttnn", "device") if handles else None
            self._reference = _reference_callback(reference, "the reference")
            self._model = _reference_callback(model, "the model") if model else self._reference
            self._declarations = Declarations(
                inputs=_declaration(inputs, "inputs"),
                buffers=_declaration(buffers, "buffers"),
                outputs=_declaration(outputs, "outputs"),
            )
            self._strategies = _strategy_callbacks(strategies or {})
            self._check()
        except SweepError as error:
            raise SweepError(f"op '{name}': {error}") from None

    def __repr__(self) -> str:
        return f"Op({self.name!r})"

    def with_changes(self, **changes: Any) -> "Op":
        """Returns a new op, made with other values of some arguments."""
        return Op(**(self._arguments | changes))

    @property
    def uses_dim(self) -> bool:
        return "dim" in self.own_fields

    @property
    def general_apis(self) -> list[str]:
        """The apis that a case may get without naming one, with the default first."""
        return [api for api in self.calls if api not in self.named_only]

    @property
    def fields_for_calls(self) -> tuple[str, ...]:
        """Those of its own fields that show in no tensor and in no answer. Only a call that reads one obeys it."""
        of_calls = {name for call in self._calls.values() for name in call.reads}
        others = [self._reference, self._handles, *self._declarations]
        elsewhere = {name for callback in others if callback for name in callback.reads}
        return tuple(name for name in self.own_fields if name in of_calls - elsewhere)

    @property
    def own_options(self) -> tuple[str, ...]:
        """Those of its own fields that only some of its calls take."""
        honoured = {name for names in self.honours.values() for name in names}
        return tuple(name for name in self.own_fields if name in honoured)

    def _check(self) -> None:
        if not self.calls:
            raise SweepError("calls is empty. Give one, such as calls={'public': call}")
        _check_apis(self.named_only, "named_only", self.calls)
        if not self.general_apis:
            raise SweepError("named_only lists every call. Leave one out, to be the default")
        if self.topology not in (None, "ring", "line"):
            raise SweepError(unknown("topology", str(self.topology), ["ring", "line"]))
        if not all(type(count) is int and count >= 0 for count in self.semaphores.values()):
            raise SweepError("semaphores must be counts by api, such as {'async': 3}")
        if self.default_links is not None and (type(self.default_links) is not int or self.default_links < 1):
            raise SweepError("default_links must be a count of links, such as 1")
        if not callable(self.trace_arguments):
            raise SweepError("trace_arguments must be a function from one dict of arguments to another")
        if not callable(self.bus_factor):
            raise SweepError("bus_factor must be a function of the size of the group, such as `lambda devices: 1.0`")
        _check_apis(self.honours_links, "honours_links", {"public", "async", *self.calls})
        if not all(finding.id for finding in self.findings):
            raise SweepError("findings must each be made by finding(). Put any other mark in rules")

    def _callbacks(self) -> Iterator[Callback]:
        """Yields the functions that decide what a case does, and what it must give."""
        yield from self._calls.values()
        yield from self._persistent.values()
        yield from filter(None, [self._handles])
        yield self._reference
        yield self._model
        yield from filter(None, self._declarations)


class Declarations(NamedTuple):
    """An op's functions that each return a list of Tensor. Ops that share them share the work of calling them."""

    inputs: Callback | None
    buffers: Callback | None
    outputs: Callback | None


@dataclass(frozen=True, init=False)
class Tensor:
    """What each device holds of one input, buffer or output. What is left out is the case's.

    >>> Tensor([1, 1, 8, 2], dtype="uint32", layout="row_major").shape
    (1, 1, 8, 2)

    `memory` is "input" or "output" for that memory config of the case, "dram" or "l1" for an interleaved one, or a
    `Memory` of its own. By default an output has "output", and a buffer or a further input has "dram".

    `data` makes one device's input, in place of seeded random values. Its parameters name `shape` and `dtype`, which
    are this tensor's, `seed`, `turn`, `device`, or fields.

    `spread` says how an output lies across its group, which its `tensor_topology` must then say too: "same" on every
    device, "different" on each, or a dim, along which the devices hold consecutive parts.
    """

    shape: Sequence[int] | None = None
    _: KW_ONLY
    dtype: str | None = None
    layout: str | None = None
    memory: str | Memory | None = None
    data: Function | None = None
    spread: int | str | None = None

    # A suite makes a great many, and a frozen dataclass's own __init__ is slow.
    def __init__(
        self,
        shape: Sequence[int] | None = None,
        *,
        dtype: str | None = None,
        layout: str | None = None,
        memory: str | Memory | None = None,
        data: Function | None = None,
        spread: int | str | None = None,
    ) -> None:
        self.__dict__.update(shape=shape, dtype=dtype, layout=layout, memory=memory, data=data, spread=spread)
        self.__post_init__()

    def __post_init__(self) -> None:
        if self.shape is not None:
            shape = tuple(map(operator.index, self.shape))
            if not shape or min(shape) < 1:
                raise SweepError(f"a Tensor needs one or more positive sizes, not {shape}")
            self.__dict__["shape"] = shape
        # Most give only a shape, and are spared the loop.
        if self.dtype is not None or self.layout is not None or self.memory is not None:
            for name, choices in _TENSOR_CHOICES.items():
                value = getattr(self, name)
                if name == "memory" and isinstance(value, Memory):
                    _check_memory(value)
                elif value is not None and value not in choices:
                    raise SweepError(unknown(name, str(value), choices))
        if self.spread not in (None, SAME, DIFFERENT) and type(self.spread) is not int:
            raise SweepError(f"spread must be {SAME!r}, {DIFFERENT!r} or a dim, not {self.spread!r:.60}")


def _check_memory(memory: Memory) -> None:
    layouts = ("interleaved", "single_bank", *SHARDED)
    if memory.buffer not in ("dram", "l1"):
        raise SweepError(unknown("buffer", str(memory.buffer), ["dram", "l1"]))
    if memory.layout not in layouts:
        raise SweepError(unknown("memory layout", str(memory.layout), layouts))
    if memory.layout in SHARDED and not (memory.grid and memory.orientation):
        raise SweepError("a sharded Memory needs a grid, such as '0,0-7,0', and an orientation, 'row' or 'col'")


def scaled(shape: Sequence[int], dim: int, times: int = 1, over: int = 1) -> Shape:
    """Returns the shape with one dim multiplied or divided, though never to less than 1.

    >>> scaled((32, 64), -1, times=4)
    (32, 256)
    """
    sizes = list(shape)
    sizes[dim] = max(1, sizes[dim] * times // over)
    return tuple(sizes)


@dataclass(frozen=True)
class Operands:
    """The ttnn objects that a call works on, all made before the timer starts.

    >>> def call(ttnn, operands, dim):
    ...     return ttnn.reduce_scatter(operands.tensor, dim=dim, **operands.options(output_tensor=operands.reused))

    `inputs` and `buffers` are in the order declared, and `tensor` is the first input. `memory_config` is the one
    that the case asks for, and `memory_configs` has each output's, as the op declares it. Under `reuse_buffers`,
    `reused` is what the last call returned, and `persistent` is what the op's function of that name made. Otherwise,
    and in the first call, both are None, unless the op `needs_persistent`.
    `handles` is what the op's function of that name made.
    """

    tensor: Any
    memory_config: Any
    semaphores: Any
    reused: Any = None
    buffers: Sequence[Any] = ()
    _further_inputs: Sequence[Any] = ()
    persistent: Any = None
    memory_configs: Sequence[Any] = ()
    handles: Any = None
    _sub_device: Any = None
    _routing: Mapping[str, Any] = field(default_factory=dict)
    # The op's own options that the call does not name as parameters.
    _own_options: Mapping[str, Any] = field(default_factory=dict)
    # The keywords that `options` has given so far.
    _taken: set[str] = field(default_factory=set)

    @property
    def inputs(self) -> list[Any]:
        return [self.tensor, *self._further_inputs]

    def options(self, *names: str, **others: Any) -> dict[str, Any]:
        """Returns the keywords that the case's fields give, or just those named, with `others` added.

        They are `cluster_axis`, `num_links`, `topology`, `memory_config`, `subdevice_id`, `dtype`,
        `compute_kernel_config`, and the three tuning numbers. An own field that the op lists in `honours` comes with
        them, named or not. Any that is unset, or None, is left out, so that ttnn's own default serves.
        """
        offered = {
            **self._routing,
            **self._own_options,
            "subdevice_id": self._sub_device,
            "memory_config": self.memory_config,
        }
        for name in names:
            if name not in offered:
                raise SweepError(unknown("option", name, offered))
        chosen = {
            name: _made(offered[name]) for name in (*(names or offered), *self._own_options) if name not in others
        }
        chosen.update(others)
        self._taken.update(chosen)
        return {name: value for name, value in chosen.items() if value is not None}


def _made(option: Any) -> Any:
    """Returns an option's value. One of ttnn's objects is made only for a call that takes it."""
    return option() if isinstance(option, partial) else option


def overrulable(rule: Rule) -> Rule:
    """Returns a rule of an op or a field, which a suite's must_reject can overrule.

    What such a rule calls invalid is a bad argument, and a suite may want to see ttnn refuse it.
    """
    return replace(rule, stage=Stage.MALFORMED) if rule.stage is Stage.INVALID else rule


def _by_api(given: Mapping[str, Item], what: str, apis: Collection[str]) -> dict[str, Item]:
    if not isinstance(given, Mapping):
        raise SweepError(f"{what} must be a dict by api, not {given!r:.60}")
    _check_apis(given, what, apis)
    return dict(given)


def _checked_calls(calls: Mapping[str, Function]) -> dict[str, Function]:
    if not isinstance(calls, Mapping):
        raise SweepError(f"calls must be a dict by api, not {calls!r:.60}")
    for api in calls:
        if api != "async":  # Python keeps that word, but an api is never a parameter.
            checked_name(api, "an api")
    return dict(calls)


def _trace_names(given: Mapping[str, Iterable[str]], apis: Collection[str]) -> dict[str, tuple[str, ...]]:
    return {api: listed(names, str, "trace_names") for api, names in _by_api(given, "trace_names", apis).items()}


def _ttnn_names(op: str, given: Mapping[str, str], apis: Collection[str]) -> dict[str, str]:
    names = {"async": f"{op}_async"} if "async" in apis else {}
    for api, name in _by_api(given, "ttnn_names", apis).items():
        names[api] = checked_name(name, "a ttnn function")
    return names


def _check_apis(names: Iterable[str], what: str, apis: Collection[str]) -> None:
    for name in names:
        if name not in apis:
            raise SweepError(f"{what}: {unknown('api', str(name), apis)}")


def _checked_honours(given: Mapping[str, Iterable[str]], own_fields: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Returns the optional fields that each api obeys. An api that is not listed obeys none."""
    honours: dict[str, tuple[str, ...]] = defaultdict(tuple)
    optional = (*OPTIONAL, *own_fields)
    for api, names in given.items():
        honours[api] = listed(names, str, "honours")
        for name in honours[api]:
            if name not in optional:
                raise SweepError(f"honours: {unknown('field', name, optional)}")
    return honours


def _reference_callback(function: Function, label: str) -> Callback:
    """Returns a reference or a model. Its parameters before `position` take the inputs."""
    parameters = Formula.of(function, label).reads
    if "position" not in parameters[1:]:
        raise SweepError(f"{label} must take each input, then `position`, and then any fields that it reads")
    inputs = parameters[: parameters.index("position")]
    return Callback.of(function, label, *inputs)


def _declaration(function: Function | None, label: str) -> Callback | None:
    return None if function is None else Callback.of(function, label)


def _strategy_callbacks(strategies: Mapping[str, Function]) -> dict[str, Callback]:
    if not isinstance(strategies, Mapping):
        raise SweepError(f"strategies must be a dict by field, not {strategies!r:.60}")
    return {name: Callback.of(strategy, f"the strategy for {name}", "st") for name, strategy in strategies.items()}
