"""Calls and fields that a project adds to an op which exists already.

The op keeps its answer, its inputs and its outputs: a call that gives something else is another op. The added calls
come after the old ones, and an added field is left out of the id at its default. So no vector that could run changes.

The old calls know nothing of an added field. So the field is always an *option*, which only some calls obey, and a
vector that sets it for any other call is invalid.

The findings were seen in the old calls, and excuse nothing in an added one. Quarantines hold for every call.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from inspect import Parameter, Signature

from cclsweep.cases.field import Callback, Field, listed
from cclsweep.cases.op import Op, Tensor
from cclsweep.errors import SweepError
from cclsweep.space.formula import Formula, Function, Value
from cclsweep.space.rules import Rule


@dataclass(frozen=True, kw_only=True)
class Addition:
    """More calls or fields for the op of some name. Pass it to `register`.

    >>> fast = Addition(op="all_gather", fields=[Field("fast", default=False, choices=[False, True])],
    ...                 honours={"async": ["fast"]})

    Each argument is that of `Op`, for what is added. `honours` may also name the op's old calls, which then get the
    field from `operands.options()`, as a keyword of its name. An added call obeys every added field that it names.
    `buffers` are those of the added calls. `rules` hold for the whole op, so let each read `api` or an added field.
    """

    op: str
    calls: Mapping[str, Function] | None = None
    ttnn_names: Mapping[str, str] | None = None
    trace_names: Mapping[str, Iterable[str]] | None = None
    fields: Iterable[Field | str] = ()
    buffers: Function | None = None
    semaphores: Mapping[str, int] | None = None
    persistent: Mapping[str, Function] | None = None
    rules: Iterable[Rule] = ()
    honours_links: Iterable[str] | None = None
    honours: Mapping[str, Iterable[str]] | None = None

    def added_to(self, op: Op) -> Op:
        """Returns a new op, with all that the old one has and all of this."""
        added_calls = dict(self.calls or {})
        for api in added_calls:
            if api in op.calls:
                raise SweepError(f"{op.name} already has a call named '{api}'. Choose another name")
        for what in ("ttnn_names", "semaphores", "persistent"):
            for api in op.calls.keys() & (getattr(self, what) or {}):
                raise SweepError(f"{what}: '{api}' is no added call, and must stay as it is. Remove it")
        fields = listed(self.fields, (Field, str), "fields")
        if not (added_calls or fields):
            raise SweepError("an Addition needs calls or fields")

        told = list(added_calls) if self.honours_links is None else listed(self.honours_links, str, "honours_links")
        changes = {
            "calls": {**op.calls, **added_calls},
            "named_only": op.named_only,
            "ttnn_names": {**op.ttnn_names, **(self.ttnn_names or {})},
            "trace_names": {**op.trace_names, **(self.trace_names or {})},
            "fields": [*op._fields, *fields],
            "buffers": self._buffers(op),
            "semaphores": {**op.semaphores, **(self.semaphores or {})},
            "persistent": {**(op._arguments["persistent"] or {}), **(self.persistent or {})},
            "rules": [*op.rules, *listed(self.rules, Rule, "rules")],
            "findings": op.findings,
            "honours_links": [*op.honours_links, *told],
            "honours": self._honours(op, fields),
        }
        whole = op.with_changes(**changes)
        for name in whole.own_fields[len(op.own_fields) :]:
            if name not in whole.own_options:
                raise SweepError(
                    f"no call of {op.name} would obey '{name}'. Name it as a parameter of an added call, "
                    f"or pass it to ttnn with honours={{'{next(iter(op.calls))}': ['{name}']}}"
                )
        return whole

    def kept_off(self, finding: Rule, ops: Collection[str]) -> Rule:
        """Returns a finding that does not apply to the calls which this adds to some ops."""
        apis = set(self.calls or {})
        if not apis or finding.note().kind != "known_failure":
            return finding
        is_old_call = Formula.of(lambda op, api: op not in ops or api not in apis, "the call")
        return replace(finding, conditions=(is_old_call, *finding.conditions))

    def _honours(self, op: Op, fields: Iterable[Field | str]) -> dict[str, list[str]]:
        if not isinstance(self.honours or {}, Mapping):
            raise SweepError(f"honours must be a dict by api, not {self.honours!r:.60}")
        honours = {api: list(op.honours[api]) for api in op.calls}
        for api, names in (self.honours or {}).items():
            honours.setdefault(api, []).extend(listed(names, str, "honours"))

        options = [*op.own_options, *(field if isinstance(field, str) else field.name for field in fields)]
        for api, call in (self.calls or {}).items():
            reads = Callback.of(call, f"the {api} call", "ttnn", "operands").reads
            honours.setdefault(api, []).extend(name for name in options if name in reads)
        return honours

    def _buffers(self, op: Op) -> Function | None:
        """Returns one declaration of buffers, which goes by the api."""
        old = op._declarations.buffers
        if self.buffers is None:
            return old.function if old else None
        added = Callback.of(self.buffers, "buffers")
        added_apis = set(self.calls or {})

        def by_api(**names: Value) -> list[Tensor]:
            declare = added if names["api"] in added_apis else old
            return list(declare(names)) if declare else []

        reads = dict.fromkeys(["api", *added.reads, *(old.reads if old else ())])
        # Every function of an op names what it reads by its parameters.
        by_api.__signature__ = Signature([Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in reads])  # type: ignore[attr-defined]
        return by_api
