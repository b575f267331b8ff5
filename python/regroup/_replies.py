"""What a world answers. The fields are those of the C++ structs, with times in seconds."""

from dataclasses import dataclass
from typing import Any

from ._core import Buffer

# In the cause of an actor's failure, this character parts the exception from its traceback.
BEFORE_TRACEBACK = "\x1e"


@dataclass(frozen=True)
class LostRange:
    """Elements of an allocation that cannot be read until they are overwritten."""

    rank: int
    offset: int
    count: int


class Error(Exception):
    """A request has failed.

    `code` says what to do next, and `effect` what became of the buffers. `rank` is the rank at
    fault, or None. For an exception in an actor, `traceback` is the worker's.
    """

    def __init__(
        self,
        code: str,
        rank: int,
        cause: str,
        effect: str = "not_started",
        ranks: list[int] | None = None,
        lost: list[LostRange] | None = None,
    ) -> None:
        super().__init__(code, rank, cause, effect, ranks, lost)
        self.code = code
        self.rank = rank if rank >= 0 else None
        self.cause, _, self.traceback = cause.partition(BEFORE_TRACEBACK)
        self.effect = effect
        self.ranks = ranks or []
        self.lost = lost or []

    def __str__(self) -> str:
        where = "" if self.rank is None else f" on rank {self.rank}"
        line = f"{self.code}{where}: {self.cause} ({self.effect})"
        return f"{line}\n\nIn the worker:\n{self.traceback}" if self.traceback else line


@dataclass(slots=True)
class Done:
    """The request has finished on `ranks`. `attempts` is above 1 if it was replayed."""

    epoch: int
    attempts: int
    ranks: list[int]
    device_time: float
    returned: list[bytes]
    graph_steps: int


@dataclass(frozen=True)
class CancelResult:
    cancelled: int
    too_late: int


@dataclass(frozen=True)
class Capabilities:
    collectives: list[str]
    types: list[str]
    reducible_types: list[str]
    ops: list[str]
    largest_group: int
    most_teams: int
    timeout: float
    run_limit: float
    start_limit: float
    fence_grace: float
    max_open_requests: int


@dataclass(frozen=True)
class NamedBuffer:
    name: str
    buffer: Buffer
    sealed: bool
    shape: list[int]
    file_type: str


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_bytes: int
    compute_capability: int
    uuid: str


@dataclass(frozen=True)
class Placement:
    backend: str
    engine: str
    devices: list[int]
    reason: str
    nodes: list[int]
    shares_gpus: bool
    gpus: list[Gpu]
    shares_over_sockets: bool
    spares: int
    caveats: list[str]
    standby: bool


@dataclass(frozen=True)
class DeviceStatus:
    """One rank. `pid` is its worker's, and `spares` counts those that could take over at once."""

    rank: int
    state: str
    generation: int
    pid: int
    restarts: int
    last_fault: str
    spares: int
    down_cause: str


@dataclass(frozen=True)
class MemoryStatus:
    reserved_bytes: int
    used_bytes: int
    host_reserved_bytes: int
    host_used_bytes: int
    scratch_bytes: int
    device_total_bytes: int
    device_free_bytes: int


@dataclass(frozen=True)
class LoadStatus:
    in_flight: int
    busy_time: float
    utilization: float


@dataclass(frozen=True)
class NodeStatus:
    address: str
    connected: bool
    incarnation: int
    problem: str


@dataclass(frozen=True)
class ClientStatus:
    """A process that is connected to a served world."""

    id: int
    address: str
    pid: int
    connected: bool
    open_requests: int
    buffers: int
    leases: int


@dataclass(frozen=True)
class Status:
    """A world. `devices`, `memory` and `load` have an item for each rank."""

    state: str
    problem: Error | None
    placement: Placement
    devices: list[DeviceStatus]
    memory: list[MemoryStatus]
    load: list[LoadStatus]
    epoch: int
    rebuilds: int
    replays: int
    open_requests: int
    in_flight: int
    live_buffers: int
    staged_bytes: int
    leases: int
    nodes: list[NodeStatus]
    standby_ready: bool
    takeovers: int
    resident_requests: int
    clients: list[ClientStatus]


@dataclass(frozen=True)
class Health:
    """What a readiness probe and a liveness probe should answer."""

    ready: bool
    live: bool
    reason: str


@dataclass(frozen=True)
class Histogram:
    """`counts` has one item more than `bounds`, which are in microseconds."""

    bounds: list[int]
    counts: list[int]
    count: int
    sum: float


@dataclass(frozen=True)
class RequestMetrics:
    latency: Histogram
    errors: dict[str, int]
    bytes: int


@dataclass(frozen=True)
class Metrics:
    """A world's counters. `prometheus` has them all in Prometheus's text format."""

    name: str
    status: Status
    ready: bool
    requests: dict[str, RequestMetrics]
    faults: dict[str, int]
    recovery: Histogram
    dropped_logs: int
    prometheus: str


@dataclass(frozen=True)
class Event:
    """Something that has happened to a world. `time` is on the clock of `time.monotonic`."""

    kind: str
    time: float
    rank: int
    generation: int
    spare: bool
    team: str
    epoch: int
    tag: int
    reason: str
    cause: str
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class FlightRecord:
    """The last requests and events, as JSON and as a trace for Perfetto."""

    json: str
    trace: str


@dataclass(frozen=True)
class LogRecord:
    level: str
    world: str
    rank: int
    from_worker: bool
    text: str


@dataclass(frozen=True)
class Landing:
    """An injected fault that has struck."""

    id: int
    fault: str
    rank: int
    time: float


Fields = dict[str, Any]
