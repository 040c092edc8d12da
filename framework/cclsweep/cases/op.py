"""An op defines one collective: how ttnn is called, on what, and what the right answer is.

An op declares each of its tensors with a `Tensor`, and its call gets the real ones as `Operands`.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from cclsweep.cases.field import Callback, Field, Function, checked_name, listed
from cclsweep.cases.tensors import ELEMENT_BYTES, Shape
from cclsweep.errors import SweepError, unknown
from cclsweep.space.formula import Formula
from cclsweep.space.rules import Rule, Stage

SAME, DIFFERENT = "same", "different"
_CHOICES = {
    "dtype": tuple(ELEMENT_BYTES),
    "layout": ("tile", "row_major"),
    "memory": ("input", "output", "dram", "l1"),
}


@dataclass(frozen=True, init=False)
class Tensor:
    """A tensor declares what each device holds of one input, buffer or output. What is left out is the case's.

    >>> Tensor([1, 1, 8, 2], dtype="uint32", layout="row_major").shape
    (1, 1, 8, 2)

    `memory` is "input" or "output" for that memory config of the case, or "dram" or "l1" for an interleaved one.
    By default an output has "output", and a buffer or a further input has "dram".

    `data` makes one device's input, in place of seeded random values. Its parameters name `shape` and `dtype`, which
    are this tensor's, `seed`, `turn`, `device`, or fields.

    `spread` says how an output lies across its group, which its `tensor_topology` must then say too: "same" on every
    device, "different" on each, or a dim, along which the devices hold consecutive parts.
    """

    shape: Sequence[int] | None = None
    _: KW_ONLY
    dtype: str | None = None
    layout: str | None = None
    memory: str | None = None
    data: Function | None = None
    spread: int | str | None = None

    # A suite makes a great many, and a frozen dataclass's own __init__ is slow.
    def __init__(
        self,
        shape: Sequence[int] | None = None,
        *,
        dtype: str | None = None,
        layout: str | None = None,
        memory: str | None = None,
        data: Function | None = None,
        spread: int | str | None = None,
    ) -> None:
        self.__dict__.update(shape=shape, dtype=dtype, layout=layout, memory=memory, data=data, spread=spread)
        self.__post_init__()

    def __post_init__(self) -> None:
        if self.shape is not None:
            self.__dict__["shape"] = shape = tuple(map(operator.index, self.shape))
            if not shape or min(shape) < 1:
                raise SweepError(f"a Tensor needs one or more positive sizes, not {shape}")
        for name, choices in () if self.dtype is self.layout is self.memory is None else _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise SweepError(unknown(name, str(getattr(self, name)), choices))
        if self.spread not in (None, SAME, DIFFERENT) and type(self.spread) is not int:
            raise SweepError(f"spread must be {SAME!r}, {DIFFERENT!r} or a dim, not {self.spread!r:.60}")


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
    """Operands are the ttnn objects that a call works on, all made before the timer starts.

    >>> def call(ttnn, operands, dim):
    ...     return ttnn.reduce_scatter(operands.tensor, dim=dim, **operands.options(output_tensor=operands.reused))

    `inputs` and `buffers` are in the order declared, and `tensor` is the first input. `memory_config` is the one
    asked for the output. Under `reuse_buffers`, `reused` is what the last call returned, and `persistent` is what the
    op's function of that name made. Otherwise, and in the first call, both are None.
    """

    tensor: Any
    memory_config: Any
    semaphores: Any
    reused: Any = None
    buffers: Sequence[Any] = ()
    _further_inputs: Sequence[Any] = ()
    persistent: Any = None
    _sub_device: Any = None
    _routing: Mapping[str, Any] = field(default_factory=dict)

    @property
    def inputs(self) -> list[Any]:
        return [self.tensor, *self._further_inputs]

    def options(self, *names: str, **others: Any) -> dict[str, Any]:
        """Returns the keywords that the case's fields give, or just those named, with `others` added.

        They are `cluster_axis`, `num_links`, `topology`, `memory_config`, `subdevice_id`, `dtype`, and the three
        tuning numbers. Any that is unset, or None, is left out, so that ttnn's own default serves.
        """
        shared = {**self._routing, "subdevice_id": self._sub_device, "memory_config": self.memory_config}
        for name in set(names) - set(shared):
            raise SweepError(unknown("option", name, shared))
        chosen = {name: shared[name] for name in names or shared} | others
        return {name: value for name, value in chosen.items() if value is not None}


APIS = ("public", "async")
TUNING_NUMBERS = ("chunks_per_sync", "num_workers_per_link", "num_buffers_per_channel")
# Every op has these fields, and a call obeys only those that its op lists in `honours`.
OPTIONAL = (*TUNING_NUMBERS, "sub_device", "out_dtype")
Value = TypeVar("Value")


class Declarations(NamedTuple):
    """These functions each return a list of Tensor. Ops that share them share the work of calling them."""

    inputs: Callback | None
    buffers: Callback | None
    outputs: Callback | None


def _each_sends_its_share(devices: int) -> float:
    return (devices - 1) / devices


class Op:
    """An op defines a collective. Pass it to `register`, and suites and commands can name it.

    >>> first = Op(
    ...     "from_first",
    ...     calls={"public": lambda ttnn, operands: ttnn.broadcast(operands.tensor, ttnn.MeshCoordinate(0, 0))},
    ...     reference=lambda inputs, position: inputs[0],
    ...     honours_links=[],
    ... )

    After the parameters that are shown here, each function names the fields that it reads, as a rule does.

    calls: By api, "public" or "async", with the default first: `call(ttnn, operands)` returns the output, or a list.
    reference: `reference(inputs, position)` returns what the device at that position in its group must hold: an
        array, a list with one for each output, or `Piece`s. It has one parameter before `position` for each input,
        which is a list of arrays by position.
    model: A second reference, written another way, from which the emulator takes its outputs.
    fields: Its own fields. Each is a `Field`, or the name of one that is known already, such as "dim".
    inputs, buffers, outputs: Each returns a list of `Tensor`. By default there is one input, one output like it,
        and no buffer.
    semaphores: By api, how many global semaphores the call needs.
    persistent: By api: `make(ttnn, operands)` allocates what the call keeps under `reuse_buffers`, besides its output.
    rules: Marks for every vector of the op. A suite's `must_reject` can overrule an `invalid` here.
    reduces: Whether it sums its first input, which then holds whole numbers whose sums are exact.
    in_place: Whether it may change its inputs.
    topology: "ring" or "line", if it is always one.
    honours_links: The apis that take `num_links` and `topology` and obey them. By default, all.
    honours: By api, which of `chunks_per_sync`, `num_workers_per_link`, `num_buffers_per_channel`, `sub_device` and
        `out_dtype` the call obeys. A vector that sets any other is invalid.
    bus_factor: Given the size of the group, bus bandwidth over algorithm bandwidth, as in nccl-tests.
    strategies: By field, what `fuzz` draws for this op in place of the field's own strategy.
    """

    def __init__(
        self,
        name: str,
        *,
        calls: Mapping[str, Function],
        reference: Function,
        model: Function | None = None,
        fields: Iterable[Field | str] = (),
        inputs: Function | None = None,
        buffers: Function | None = None,
        outputs: Function | None = None,
        semaphores: Mapping[str, int] | None = None,
        persistent: Mapping[str, Function] | None = None,
        rules: Iterable[Rule] = (),
        reduces: bool = False,
        in_place: bool = False,
        topology: str | None = None,
        honours_links: Iterable[str] = APIS,
        honours: Mapping[str, Iterable[str]] | None = None,
        bus_factor: Callable[[int], float] = _each_sends_its_share,
        strategies: Mapping[str, Function] | None = None,
    ) -> None:
        self.name = checked_name(name, "an op")
        try:
            self.calls = dict(_checked_keys(calls, "calls", APIS))
            self.reference, self.reduces, self.topology, self.bus_factor = reference, reduces, topology, bus_factor
            self.semaphores = dict(_checked_keys(semaphores or {}, "semaphores", self.calls))
            self.honours_links = listed(honours_links, str, "honours_links")
            self.in_place, obeyed = in_place, _checked_keys(honours or {}, "honours", self.calls)
            self.honours = {api: listed(obeyed.get(api, ()), str, "honours") for api in APIS}
            self._persistent = {
                api: Callback.of(make, f"what makes the {api} call's persistent buffers", "ttnn", "operands")
                for api, make in _checked_keys(persistent or {}, "persistent", self.calls).items()
            }
            self.rules = tuple(map(overrulable, listed(rules, Rule, "rules")))
            self._fields: tuple[Field | str, ...] = listed(fields, (Field, str), "fields")
            self.own_fields = tuple(each if isinstance(each, str) else each.name for each in self._fields)
            self._calls = {api: Callback.of(call, f"the {api} call", "ttnn", "operands") for api, call in calls.items()}
            self._reference = _answering(reference, "the reference")
            self._model = _answering(model, "the model") if model else self._reference
            declared = zip(Declarations._fields, (inputs, buffers, outputs), strict=True)
            self._declarations = Declarations(*(None if each is None else Callback.of(each, n) for n, each in declared))
            self._strategies = {
                field: Callback.of(strategy, f"the strategy for {field}", "st")
                for field, strategy in _checked_keys(strategies or {}, "strategies", None).items()
            }
            self._check()
        except SweepError as error:
            raise SweepError(f"op '{name}': {error}") from None

    def __repr__(self) -> str:
        return f"Op({self.name!r})"

    @property
    def uses_dim(self) -> bool:
        return "dim" in self.own_fields

    def _check(self) -> None:
        if not self.calls:
            raise SweepError("calls is empty. Give one, such as calls={'public': call}")
        if self.topology not in (None, "ring", "line"):
            raise SweepError(unknown("topology", str(self.topology), ["ring", "line"]))
        if not all(type(count) is int and count >= 0 for count in self.semaphores.values()):
            raise SweepError("semaphores must be counts by api, such as {'async': 3}")
        if not callable(self.bus_factor):
            raise SweepError("bus_factor must be a function of the size of the group, such as `lambda devices: 1.0`")
        _checked_keys(dict.fromkeys(self.honours_links), "honours_links", APIS)
        for name in {name for names in self.honours.values() for name in names} - set(OPTIONAL):
            raise SweepError(f"honours: {unknown('field', name, OPTIONAL)}")

    def _callbacks(self) -> Iterator[Callback]:
        yield from (*self._calls.values(), *self._persistent.values(), self._reference, self._model)
        yield from filter(None, self._declarations)


def overrulable(rule: Rule) -> Rule:
    """Returns a rule of an op or a field. What it calls invalid is a bad argument, which ttnn may refuse."""
    return replace(rule, stage=Stage.MALFORMED) if rule.stage is Stage.INVALID else rule


def _checked_keys(given: Mapping[str, Value], what: str, keys: Iterable[str] | None) -> Mapping[str, Value]:
    if not isinstance(given, Mapping):
        raise SweepError(f"{what} must be a dict by {'field' if keys is None else 'api'}, not {given!r:.60}")
    for key in given:
        if keys is not None and key not in keys:
            raise SweepError(f"{what}: {unknown('api', str(key), keys)}")
    return given


def _answering(function: Function, label: str) -> Callback:
    parameters = Formula.of(function, label).reads
    if "position" not in parameters[1:]:
        raise SweepError(f"{label} must take each input, then `position`, and then any fields that it reads")
    return Callback.of(function, label, *parameters[: parameters.index("position")])
