"""A registry holds the ops, fields, machines and findings that a project knows.

`built_in()` has what is shipped. Each project has a copy of it, to which loading/extensions.py adds what the user
registers, through the same `add`. While a project is at work its registry is the `current()` one, so two projects in
one program do not see each other's ops.

An op is checked as it is added: its fields must have free names, and each of its functions may read only what it will
be given. A mistake is then found at the user's own line, and not in a worker.
"""

import importlib
import pkgutil
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, wraps
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

from cclsweep.cases import common_fields
from cclsweep.cases.additions import Addition
from cclsweep.cases.common_fields import COMMON, REQUIRED
from cclsweep.cases.field import Callback, Field
from cclsweep.cases.finding import only_for
from cclsweep.cases.op import Op
from cclsweep.cases.op_names import OpNames
from cclsweep.errors import SweepError, unknown
from cclsweep.machines.machine import SHIPPED_MACHINES, Machine
from cclsweep.space.formula import Formula, Value
from cclsweep.space.rules import Rule
from cclsweep.space.values import fingerprint

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

# derived.py works these out, and an op's functions may read them.
_DERIVED = ("machine", "collective", "num_devices", "rank", "site", "placement", "memory", "out_memory", "source")
# This one follows from the op's declarations of its tensors, so those cannot read it.
_DERIVED_FROM_TENSORS = ("result",)
# Some functions are given more.
_GIVEN_TO_CALLS = ("groups",)
_GIVEN_TO_REFERENCES = ("position", "group")
_GIVEN_TO_DATA = ("seed", "turn", "device")
# `Project.try_case` and `Project.tune` take fields and these options as keywords side by side.
_OPTIONS_OF_TRY = (
    "target",
    "machine",
    "force",
    "bisect",
    "timeout",
    "reset_command",
    "reset_timeout",
    "watcher",
    "host_memory",
    "perf",
    "samples",
    "device_perf",
    "in_process",
    "dispatch",
    "keep_cache",
    "suite",
    "over",
    "budget",
    "resume",
)
# No field may have one of these names.
RESERVED = (
    *_DERIVED,
    *_DERIVED_FROM_TENSORS,
    *_GIVEN_TO_CALLS,
    *_GIVEN_TO_REFERENCES,
    *_GIVEN_TO_DATA,
    *_OPTIONS_OF_TRY,
    *common_fields.BOOKKEEPING_HEADINGS,
    *common_fields.COMPOUND_HEADINGS,
    *(alias for aliases in common_fields.COMPOUND_HEADINGS.values() for alias in aliases),
)


@dataclass(eq=False)
class Registry:
    """The ops, machines and findings of one project, by name."""

    ops: dict[str, Op] = field(default_factory=dict)
    machines: dict[str, Machine] = field(default_factory=dict)
    findings: dict[str, Rule] = field(default_factory=dict)
    # The fields that only some ops have.
    own_fields: dict[str, Field] = field(default_factory=lambda: {"dim": common_fields.DIM})
    # For each op that a user added, a hash of the code behind it.
    code_hashes: dict[str, str] = field(default_factory=dict)
    # For each op or machine that a user added, by its kind and name, the file and line that did so.
    places: dict[tuple[str, str], str] = field(default_factory=dict)
    root: Path | None = None
    # This ends the message about an unknown op, and says where one would have been found.
    missing_op_hint: str = ""
    _cache: dict[Hashable, object] = field(default_factory=dict, init=False, repr=False)

    def copy(self) -> "Registry":
        """Returns a registry that can be added to without changing this one."""
        return replace(
            self,
            ops=dict(self.ops),
            machines=dict(self.machines),
            findings=dict(self.findings),
            own_fields=dict(self.own_fields),
            code_hashes=dict(self.code_hashes),
            places=dict(self.places),
        )

    def add(self, extension: Op | Addition | Machine) -> None:
        """Adds an op, more for an op, or a machine. Or it raises SweepError, and adds nothing."""
        if isinstance(extension, Op):
            self._add_op(extension)
        elif isinstance(extension, Addition):
            self._add_to_ops(extension)
        elif isinstance(extension, Machine):
            self._add_machine(extension)
        else:
            raise SweepError(f"register() takes an Op, an Addition or a Machine, not {extension!r:.60}")
        self._cache.clear()

    def op(self, name: str) -> Op:
        if name not in self.ops:
            raise SweepError(f"{unknown('op', name, self.ops)} {self.missing_op_hint}".strip())
        return self.ops[name]

    def ops_changed_by(self, addition: Addition) -> list[Op]:
        """Returns the op that it names, and any twin, so that the two go on making the same calls."""
        op = self.op(addition.op)
        twins = [self.twin_of(op, topology) for topology in ("ring", "line")]
        return list(dict.fromkeys([op, *filter(None, twins)]))

    @property
    def op_names(self) -> OpNames:
        return self.cached("op_names", lambda: OpNames(self.ops.values()))

    def twin_of(self, op: Op, topology: str | None) -> Op | None:
        """Returns the op that makes the same calls in some topology, as line_all_gather does for all_gather."""
        for other in self.ops.values():
            if other.calls == op.calls and other.reference == op.reference and topology and other.topology == topology:
                return other
        return None

    @property
    def fields(self) -> Mapping[str, Field]:
        """Every field by name, in the order that results show them."""
        return self.cached("fields", self._all_fields)

    @property
    def defaults(self) -> Mapping[str, Value]:
        """The values that ids leave out. None stands for one that is worked out from other fields."""
        return self.cached("defaults", lambda: {name: field.default for name, field in self.fields.items()})

    def parse(self, name: str, value: object) -> Value:
        """Returns a value in its one stored form. None means the default; a name that is no field keeps its value."""
        if name not in self.fields:
            return value
        if name in REQUIRED:
            return self.fields[name]._parse_given(value)  # it has no default for None to mean
        return self.fields[name].parse(value)

    def fingerprint(self, ops: Iterable[str] | None = None) -> str:
        """Returns a hash that changes with the code of these ops, or of any, and is the same on every host."""
        names = self.ops if ops is None else set(ops)
        return fingerprint({name: code for name, code in self.code_hashes.items() if name in names})

    def cached(self, key: Hashable, make: Callable[[], Answer]) -> Answer:
        """Returns what `make` does, which is kept until something is added."""
        if key not in self._cache:
            self._cache[key] = make()
        return cast(Answer, self._cache[key])

    def _all_fields(self) -> dict[str, Field]:
        aliases = ["all_gather_operation", "operation"]
        help = "The collective, by our name or by ttnn's. It must be given."
        op = Field("op", help=help, choices=list(self.ops), parse=self.op_names.parse_op, aliases=aliases)
        ordered = (op, *common_fields.BEFORE_OWN, *self.own_fields.values(), *common_fields.AFTER_OWN)
        fields = {field.name: field for field in ordered}
        fields["api"] = common_fields.api_field(api for op in self.ops.values() for api in op.calls)
        return fields

    def _add_machine(self, machine: Machine) -> None:
        if machine.name in self.machines:
            raise SweepError(f"there is already a machine named '{machine.name}'. Choose another name")
        self.machines[machine.name] = machine

    def _add_op(self, op: Op) -> None:
        if op.name in self.ops:
            raise SweepError(f"there is already an op named '{op.name}'. Choose another name")
        findings = {finding.id: only_for([op.name], finding) for finding in op.findings}
        for id in findings.keys() & self.findings.keys():
            raise SweepError(f"op '{op.name}': there is already a finding named '{id}'. Choose another name")
        self._set_op(op)
        self.findings.update(findings)

    def _add_to_ops(self, addition: Addition) -> None:
        ops = self.ops_changed_by(addition)
        for op in ops:
            self._set_op(addition.added_to(op))
            self._cache.clear()
        names = [op.name for op in ops]
        self.findings = {id: addition.kept_off(finding, names) for id, finding in self.findings.items()}

    def _set_op(self, op: Op) -> None:
        try:
            own_fields = self._own_fields_with(op)
            _check_reads(op, own_fields)
            _check_fields_are_used(op, own_fields)
        except SweepError as error:
            raise SweepError(f"op '{op.name}': {error}") from None
        self.own_fields = own_fields
        self.ops[op.name] = op

    def _own_fields_with(self, op: Op) -> dict[str, Field]:
        """Returns `own_fields` with those of a new op added, if their names are free."""
        own_fields = dict(self.own_fields)
        taken = set(map(_as_heading, RESERVED))
        for existing in self.fields.values():
            taken.update(map(_as_heading, (existing.name, *existing.aliases)))

        for listed in op._fields:
            if isinstance(listed, str):
                if listed not in own_fields:
                    raise SweepError(f"fields: {unknown('field', listed, own_fields)} For a new one, give a Field")
            elif own_fields.get(listed.name) is not listed:
                for name in (listed.name, *listed.aliases):
                    if _as_heading(name) in taken:
                        sharing = f", or list it as '{name}' to share that field" if name in own_fields else ""
                        raise SweepError(f"the name '{name}' is taken. Choose another{sharing}")
                    taken.add(_as_heading(name))
                own_fields[listed.name] = listed
        return own_fields


def _as_heading(name: str) -> str:
    """Returns a name as `import` matches it, by its letters alone."""
    return name.replace("_", "")


def _check_reads(op: Op, own_fields: Mapping[str, Field]) -> None:
    """Raises SweepError if a function of the op, or of one of its fields, reads a name that it will not be given."""

    def check(functions: Iterable[Callback | Formula | None], given: list[str]) -> None:
        for function in functions:
            if function:
                _check_function(function, given, own_fields)

    field_names = [*COMMON, *op.own_fields]
    before_tensors = [*field_names, *_DERIVED]
    after_tensors = [*before_tensors, *_DERIVED_FROM_TENSORS]

    check([*op._calls.values(), *op._persistent.values(), op._handles], [*after_tensors, *_GIVEN_TO_CALLS])
    check([op._reference, op._model], [*after_tensors, *_GIVEN_TO_REFERENCES])
    check([*op._declarations, *op._strategies.values()], before_tensors)
    for rule in op.rules:
        check(rule.conditions, [*after_tensors, "dim"])  # It may stand beside any op, which may want to refuse it.

    registered = list(own_fields)
    for name in op.own_fields:
        own = own_fields[name]
        check([own._strategy], before_tensors)
        check([own._simpler], [*field_names, "rank"])
        for rule in own.rules:
            check(rule.conditions, after_tensors)
        # A default reads only fields that come before it, so that there can be no cycle.
        earlier = registered[: registered.index(name)]
        check([own._work_out], [*COMMON, *_DERIVED, *earlier])


def _check_function(function: Callback | Formula, given: list[str], own_fields: Mapping[str, Field]) -> None:
    for name in function.reads:
        if name not in given:
            remedy = f"Add '{name}' to the op's fields." if name in own_fields else unknown("name", name, given)
            raise SweepError(f"{function.label} reads '{name}', which it cannot. {remedy}")
    formula = function if isinstance(function, Formula) else Formula.of(function.function, function.label)
    for name in formula.reading(given).reads:
        if name not in formula.reads:
            raise SweepError(
                f"{function.label} has a default for '{name}', which would stand in for its value. Remove it"
            )


def _check_fields_are_used(op: Op, own_fields: Mapping[str, Field]) -> None:
    """Raises SweepError if the op has a strategy for a field that it lacks, or a field that nothing reads."""
    drawn = [name for name in (*COMMON, *op.own_fields) if name != "op"]
    for name in op._strategies:
        if name not in drawn:
            raise SweepError(f"strategies: {unknown('field', name, drawn)}")

    for name in op.own_options:
        if own_fields[name]._work_out:
            raise SweepError(f"honours: '{name}' needs a plain default, which stands for not passing it")

    if op._declarations.inputs:
        return  # What makes an input's data is only known for a given case, and may read any field.
    defaults = [own_fields[name]._work_out for name in op.own_fields]
    unread = set(op.own_fields) - set(op.own_options)
    for callback in (*op._callbacks(), *defaults):
        if callback:
            unread -= set(callback.reads)
    if unread:
        raise SweepError(
            f"none of its functions reads the field '{min(unread)}', which would be ignored. Name it in one"
        )


@cache
def built_in() -> Registry:
    """Returns the registry of what is shipped.

    ops/ and marks/ are imported by name, since they are written with this package and so lie above it.
    """
    registry = Registry()
    for op in _shipped_ops():
        registry.add(op)
    for machine in SHIPPED_MACHINES:
        registry.add(machine)
    findings = importlib.import_module("cclsweep.marks.findings").FINDINGS
    quarantines = importlib.import_module("cclsweep.marks.quarantines").QUARANTINES
    registry.findings = {rule.id: rule for rule in (*findings, *quarantines)} | registry.findings
    return registry


def _shipped_ops() -> list[Op]:
    """Returns every Op that a file in ops/ defines, so that a new file needs listing nowhere."""
    package = importlib.import_module("cclsweep.ops")
    ops: list[Op] = []
    for file in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"{package.__name__}.{file.name}")
        for value in vars(module).values():
            if isinstance(value, Op) and value not in ops:  # one file may import another's
                ops.append(value)
    return ops


_current: ContextVar[Registry | None] = ContextVar("cclsweep_registry", default=None)


def current() -> Registry:
    """Returns the registry of the project that is at work, or else one of the built-ins alone."""
    return _current.get() or built_in()


@contextmanager
def using(registry: Registry) -> Iterator[Registry]:
    """Makes a registry the current one for the length of a block."""
    token = _current.set(registry)
    try:
        yield registry
    finally:
        _current.reset(token)


def per_registry(function: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """Caches a function's answers in the current registry, so that no project sees another's."""

    @wraps(function)
    def cached(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Answer:
        key = (function, arguments, *keywords.items())
        return current().cached(key, lambda: function(*arguments, **keywords))

    return cached


def parse_field(name: str, value: object) -> Value:
    """Returns a value as the current registry parses it."""
    return current().parse(name, value)
