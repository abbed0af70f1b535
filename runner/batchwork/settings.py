"""How a runner was started."""

from dataclasses import dataclass, field

from batchwork.resources import Resources


@dataclass(frozen=True)
class RunnerSettings:
    conninfo: str
    workers: int
    queues: tuple[str, ...] = ("default",)
    modules: tuple[str, ...] = ()
    interval_ms: int | None = None
    grace_seconds: float = 30
    drain: bool = False
    resources: Resources = field(default_factory=Resources)
