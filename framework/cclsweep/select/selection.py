"""A request says which vectors a run was asked for."""

from dataclasses import asdict, dataclass

from cclsweep.space.values import fingerprint
from cclsweep.store.records import Json, RunKind


@dataclass(frozen=True)
class Request:
    """A request is the selection options of `run`, checked. It is stored with the run."""

    modules: tuple[str, ...] = ()
    suites: tuple[str, ...] = ()
    skip_modules: tuple[str, ...] = ()
    # Ids, or the starts of ids.
    vectors: tuple[str, ...] = ()
    where: str | None = None
    everything: bool = False
    cover: int | None = None
    sample: int | None = None
    seed: int = 0
    shard: tuple[int, int] | None = None
    budget_s: float | None = None
    # A run whose failures to repeat; with `replay`, the run in which that vector failed.
    failed: str | None = None
    replay: str | None = None
    include_quarantined: bool = False
    tag: str | None = None

    @property
    def kind(self) -> RunKind:
        """This is the kind of its run. Asking for single vectors makes a rerun, which is no night."""
        return RunKind.RERUN if self.vectors or self.failed or self.replay else RunKind.SWEEP

    @classmethod
    def from_json(cls, data: Json) -> "Request":
        known = {name: value for name, value in data.items() if name in cls.__dataclass_fields__}
        return cls(**{name: tuple(value) if isinstance(value, list) else value for name, value in known.items()})  # type: ignore[arg-type]

    def to_json(self) -> Json:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}

    @property
    def scope(self) -> str:
        """This is a hash of the request that is equal from one night to the next."""
        return fingerprint(self.to_json() | {"budget_s": None, "tag": None, "seed": None, "shard": None})
