"""An op defines one collective: how ttnn is called, on what, and what the right answer is."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeVar

from cclsweep.ccl.callback import Callback, Function
from cclsweep.ccl.field import Field, checked_name, listed
from cclsweep.errors import SweepError, unknown
from cclsweep.space.formula import Formula
from cclsweep.space.rules import Rule, Stage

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
