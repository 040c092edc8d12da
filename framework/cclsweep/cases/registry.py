"""A registry holds the ops, fields, machines and findings that a project knows.

The built-ins are added in the way that a user's are. loading/extensions.py adds those.

This module says which names each function of an op may read, and checks that when the op is registered.

This module reads values by the fields of the current registry.
"""

import importlib
import pkgutil
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from cclsweep.cases import common_fields as common
from cclsweep.cases.common_fields import REQUIRED as REQUIRED
from cclsweep.cases.field import Callback, Field
from cclsweep.cases.op import Op
from cclsweep.errors import SweepError, unknown
from cclsweep.machines.machine import SHIPPED_MACHINES, Machine
from cclsweep.space.formula import Formula
from cclsweep.space.rules import Rule
from cclsweep.space.values import fingerprint

# These are given to a call, a reference and a maker of data, besides the fields.
_GIVEN_TO_CALLS, _GIVEN_TO_REFERENCES, _GIVEN_TO_DATA = ("groups",), ("position", "group"), ("seed", "turn", "device")
# `Project.try_case` and `Project.tune` take fields and options as keywords side by side.
OPTIONS_OF_TRY = (
    *("target", "machine", "force", "bisect", "timeout", "reset_command", "reset_timeout", "watcher", "host_memory"),
    *("perf", "samples", "device_perf", "in_process", "dispatch", "keep_cache", "suite", "over", "budget", "resume"),
)
# No field may have one of these names.
RESERVED = (
    *(*common.DERIVED, *common.DERIVED_FROM_TENSORS, *_GIVEN_TO_CALLS, *_GIVEN_TO_REFERENCES, *_GIVEN_TO_DATA),
    *(*OPTIONS_OF_TRY, *common.BOOKKEEPING_HEADINGS, *common.COMPOUND_HEADINGS),
    *(alias for aliases in common.COMPOUND_HEADINGS.values() for alias in aliases),
)


def check_reads(op: Op, own: Mapping[str, Field]) -> None:
    """Raises SweepError if a function of the op reads a name that it will not get, or none reads one of its fields."""
    early = [*common.COMMON, *op.own_fields, *common.DERIVED]
    late = [*early, *common.DERIVED_FROM_TENSORS]
    fields = [own[name] for name in op.own_fields]
    rules = [*op.rules, *(rule for each in fields for rule in each.rules)]
    readers: list[tuple[Iterable[Any], list[str]]] = [
        ([*op._calls.values(), *op._persistent.values()], [*late, *_GIVEN_TO_CALLS]),
        ([op._reference, op._model], [*late, *_GIVEN_TO_REFERENCES]),
        ([*op._declarations, *op._strategies.values(), *(each._strategy for each in fields)], early),
        ([each._simpler for each in fields], [*common.COMMON, *op.own_fields, "rank"]),
        ([condition for rule in rules for condition in rule.conditions], late),
        # A default reads only fields that come before it, so that there can be no cycle.
        *(
            ([each._work_out], [*common.COMMON, *common.DERIVED, *list(own)[: list(own).index(each.name)]])
            for each in fields
        ),
    ]
    for functions, known in readers:
        for function in filter(None, functions):
            _check(function, known, own)
    for name in set(op._strategies) - {*common.COMMON[1:], *op.own_fields}:
        raise SweepError(f"strategies: {unknown('field', name, [*common.COMMON[1:], *op.own_fields])}")
    callbacks: list[Callback] = [*op._callbacks(), *(each._work_out for each in fields if each._work_out)]
    # What makes an input's data is only known for a given case, and may read any field.
    unread = set() if op._declarations.inputs else set(op.own_fields)
    for name in sorted(unread - {name for each in callbacks for name in each.reads}):
        raise SweepError(f"none of its functions reads the field '{name}', which would be ignored. Name it in one")


def _check(function: Callback | Formula, known: list[str], own: Mapping[str, Field]) -> None:
    for name in function.reads:
        if name not in known:
            remedy = f"Add '{name}' to the op's fields." if name in own else unknown("name", name, known)
            raise SweepError(f"{function.label} reads '{name}', which it cannot. {remedy}")
    formula = function if isinstance(function, Formula) else Formula.of(function.function, function.label)
    for name in set(formula.reading(known).reads) - set(formula.reads):
        raise SweepError(f"{function.label} has a default for '{name}', which would stand in for its value. Remove it")


Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


@dataclass(eq=False)
class Registry:
    """A registry maps names to ops, machines and findings. Each project has its own."""

    ops: dict[str, Op] = field(default_factory=dict)
    machines: dict[str, Machine] = field(default_factory=dict)
    findings: dict[str, Rule] = field(default_factory=dict)
    # These are the fields that only some ops have.
    own_fields: dict[str, Field] = field(default_factory=lambda: {"dim": common.DIM})
    # For each op that a user added, this is a hash of the code behind it.
    code_hashes: dict[str, str] = field(default_factory=dict)
    # For each op or machine that a user added, by its kind and name, this is the file and line that did so.
    places: dict[tuple[str, str], str] = field(default_factory=dict)
    root: Path | None = None
    # This ends the message about an unknown op, and says where one would have been found.
    missing_op_hint: str = ""
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def copy(self) -> "Registry":
        tables = {name: dict(table) for name, table in vars(self).items() if isinstance(table, dict)}
        return replace(self, **{name: table for name, table in tables.items() if name != "_cache"})  # type: ignore[arg-type]

    def add(self, extension: Op | Machine) -> None:
        """Adds an op or a machine, or raises SweepError and adds nothing."""
        if not isinstance(extension, (Op, Machine)):
            raise SweepError(f"register() takes an Op or a Machine, not {extension!r:.60}")
        kind, taken = ("an op", self.ops) if isinstance(extension, Op) else ("a machine", self.machines)
        if extension.name in taken:
            raise SweepError(f"there is already {kind} named '{extension.name}'. Choose another name")
        if isinstance(extension, Machine):
            self.machines[extension.name] = extension
        else:
            try:
                self.own_fields = self._with_fields_of(extension)
            except SweepError as error:
                raise SweepError(f"op '{extension.name}': {error}") from None
            self.ops[extension.name] = extension
        self._cache.clear()

    def op(self, name: str) -> Op:
        if name not in self.ops:
            raise SweepError(f"{unknown('op', name, self.ops)} {self.missing_op_hint}".strip())
        return self.ops[name]

    @property
    def fields(self) -> Mapping[str, Field]:
        """These are all the fields by name, in the order that results show them."""

        def table() -> dict[str, Field]:
            op = Field("op", choices=list(self.ops) or ["none"], aliases=["all_gather_operation", "operation"])
            return {each.name: each for each in (op, *common.BEFORE_OWN, *self.own_fields.values(), *common.AFTER_OWN)}

        return self.cached("fields", table)

    @property
    def defaults(self) -> Mapping[str, Any]:
        """These are the values that ids leave out. None stands for one that is worked out from other fields."""
        return self.cached("defaults", lambda: {name: each.default for name, each in self.fields.items()})

    def parse(self, name: str, value: Any) -> Any:
        """Returns a value in its one stored form. None means the default; a name that is no field keeps its value."""
        if name not in self.fields:
            return value
        return self.fields[name]._parse_given(value) if name in common.REQUIRED else self.fields[name].parse(value)

    def fingerprint(self, ops: Iterable[str] | None = None) -> str:
        """Returns a hash that changes with the code of these ops, or of any, and is the same on every host."""
        names = self.ops if ops is None else set(ops)
        return fingerprint({name: code for name, code in self.code_hashes.items() if name in names})

    def helpers_among(self, feeding: Collection[str], ops: Iterable[Any]) -> set[str]:
        """Returns the fields that are helpers in a suite which lists `ops`, and whose dependent axes read `feeding`.

        Such an axis was a helper before its name was a field's. It must stay one, or the suite's ids would change.
        """
        helpers = set(feeding) & set(self.fields) - set(common.IN_FIRST_RELEASE)
        return helpers and helpers - {name for op in ops for name in self.ops[self.parse("op", op)].own_fields}

    def cached(self, key: Hashable, make: Callable[[], Answer]) -> Answer:
        if key not in self._cache:
            self._cache[key] = make()
        found: Answer = self._cache[key]
        return found

    def _with_fields_of(self, op: Op) -> dict[str, Field]:
        own = dict(self.own_fields)
        # Headings are matched by their letters alone.
        names = [*RESERVED, *(name for each in self.fields.values() for name in (each.name, *each.aliases))]
        taken = {name.replace("_", "") for name in names}
        for each in op._fields:
            if isinstance(each, str) and each not in own:
                raise SweepError(f"fields: {unknown('field', each, own)} For a new one, give a Field")
            if isinstance(each, Field) and own.get(each.name) is not each:
                for name in (each.name, *each.aliases):
                    if name.replace("_", "") in taken:
                        sharing = f", or list it as '{name}' to share that field" if name in own else ""
                        raise SweepError(f"the name '{name}' is taken. Choose another{sharing}")
                    taken.add(name.replace("_", ""))
                own[each.name] = each
        check_reads(op, own)
        return own


@cache
def built_in() -> Registry:
    """Returns the registry of what is shipped. Every Op that a file in ops/ defines is found by itself."""
    registry = Registry()
    package = importlib.import_module("cclsweep.ops")
    modules = [importlib.import_module(f"{package.__name__}.{m.name}") for m in pkgutil.iter_modules(package.__path__)]
    ops = dict.fromkeys(op for module in modules for op in vars(module).values() if isinstance(op, Op))
    shipped: list[Op | Machine] = [*ops, *SHIPPED_MACHINES]
    for extension in shipped:
        registry.add(extension)
    # Findings read what cases derive from the registry, so they cannot be imported before it.
    findings, quarantines = (importlib.import_module(f"cclsweep.marks.{name}") for name in ("findings", "quarantines"))
    registry.findings = {rule.id: rule for rule in (*findings.FINDINGS, *quarantines.QUARANTINES)}
    return registry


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
        return current().cached((function, arguments, *keywords.items()), lambda: function(*arguments, **keywords))

    return cached


def parse_field(name: str, value: Any) -> Any:
    """Returns the value in its one stored form. None means the default; a name that is no field keeps its value."""
    return current().parse(name, value)
