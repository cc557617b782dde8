"""The interface of the extension module, whose sources are in client/python/native."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypedDict, TypeVar

VERSION: str
BLOCK_MASK_TAG: str
SUBCLASS_TAG_PREFIX: str
MAX_NESTING: int
# PyTorch's wrappers add these parts to the names of a model's tensors.
WRAPPER_PARTS: list[str]

_T = TypeVar("_T")
_Key: TypeAlias = str | int
_Dims: TypeAlias = tuple[int, ...]
# A box is its offsets and its sizes.
_Box: TypeAlias = tuple[_Dims, _Dims]
# The fields are a node's parent, key, kind, tag, `per_rank` and `own`, and then a leaf's name,
# dtype, shape and layout.
_NodeFields: TypeAlias = tuple[int, _Key, int, str, bool, bool, str, str, _Dims, int]
# A set of ranks is given by the first and the last rank of each range.
_Ranks: TypeAlias = list[tuple[int, int]]
# An entry's name, path, dtype (None for a value) and shape, and the ranks that saved it.
_DcpEntry: TypeAlias = tuple[str, Sequence[_Key], str | None, _Dims, _Ranks]
# The number of chunks, and for each leaf its name, tags, split dimension and reducer.
_ChunkPlan: TypeAlias = tuple[int, list[tuple[str, list[str], int | None, int | None]]]

# A private coordinator's hosts, its port and its token.
_Endpoint: TypeAlias = tuple[list[str], int, str]

class _Info(TypedDict):
    path: bytes
    id: str
    step: int | None
    world_size: int
    committed_at: float
    clean: bool | None

class _SaveResult(_Info):
    total_bytes: int
    plan_cached: bool
    warnings: list[str]

class _Followed(_Info):
    metrics: dict[str, float]
    scores: dict[str, float]
    protected: bool

class _Report(_Info):
    loaded: list[str]
    missing: list[str]
    unused: list[str]
    cast: list[tuple[str, str, str, int]]
    warnings: list[str]

# The rates are in bytes a second.
class _Gpu(TypedDict):
    cuda_version: str
    to_host: float
    to_gpu: float
    within: float
    warnings: list[str]

class Tensor:
    def __init__(
        self,
        dtype: str,
        shape: Sequence[int],
        shards: Iterable[tuple[Sequence[int], Sequence[int], Sequence[int], int, int | None]],
        steady: bool = False,
    ) -> None: ...

class Blob:
    def __init__(self, data: bytes, /) -> None: ...
    @property
    def data(self) -> bytes: ...

class Marked:
    def __init__(self, value: object, tag: str = "", per_rank: bool = False) -> None: ...
    @property
    def value(self) -> Any: ...
    @property
    def tag(self) -> str: ...

# client/load/saved_tree.h explains it. Nodes are numbered, and the root is 0.
class SavedTree:
    @staticmethod
    def of_dcp(entries: Iterable[_DcpEntry], rank: int, /) -> SavedTree: ...
    @property
    def id(self) -> str: ...
    @property
    def world_size(self) -> int: ...
    def fields(self, node: int, /) -> _NodeFields: ...
    def child(self, node: int, key: _Key, /) -> int | None: ...
    def children(self, node: int, /) -> list[int]: ...
    def has_children(self, node: int, /) -> bool: ...
    # Returns the key, the number and the kind of each child.
    def own_children(self, node: int, /) -> list[tuple[_Key, int, int]]: ...
    def under(self, name: str, /) -> list[int]: ...
    def match_dotted(self, name: str, /) -> int | None: ...
    def in_order(self, nodes: list[int], /) -> list[int]: ...
    def is_large(self, node: int, /) -> bool: ...
    def is_shared(self, node: int, /) -> bool: ...

class ClientOptions:
    rank: int
    world_size: int
    launch: str
    job: str
    timeout_s: float
    connect_timeout_s: float
    # It is empty unless SHARDKEEP_ADDRESS is set.
    @property
    def address(self) -> str: ...
    @staticmethod
    def from_environment() -> ClientOptions: ...

# client/coordinator/private_coordinator.h explains it, and hosts.h the last two arguments.
class PrivateCoordinator:
    stop_timeout_s: float
    def __init__(self, program: bytes, rendezvous_host: str, world_size: int, /) -> None: ...
    @property
    def pid(self) -> int: ...
    def endpoint(self) -> _Endpoint: ...
    def local_endpoint(self) -> _Endpoint: ...
    def stop(self) -> None: ...

def connect(options: ClientOptions, /) -> Client: ...
def connect_to_private(
    options: ClientOptions, hosts: list[str], port: int, token: str, /
) -> Client: ...

class SaveOptions:
    def __init__(
        self,
        step: int | None,
        overwrite: bool,
        dedup_to_lowest_rank: bool,
        strict_replicas: bool,
        metrics: dict[str, float],
        stage_in_background: bool,
        gpu_snapshot_bytes: int,
        accept_non_finite: bool,
    ) -> None: ...
    def add_side_file(self, name: str, contents: bytes, /) -> None: ...

class PendingSave:
    def staged(self) -> None: ...
    # Waits until the save has ended, and does not raise its error.
    def wait(self) -> None: ...
    def fence(self, stream_of_device: dict[int, int], /) -> None: ...
    def committed(self) -> _SaveResult: ...

class Client:
    @property
    def coordinator_timeout_s(self) -> float: ...
    def save(self, path: bytes, tree: object, options: SaveOptions, /) -> _SaveResult: ...
    def async_save(self, path: bytes, tree: object, options: SaveOptions, /) -> PendingSave: ...
    def should_save(self, step: int, /) -> bool: ...
    def preempted(self) -> bool: ...
    # Raises the error that all ranks get, or returns if the coordinator could not be told.
    def abandon(
        self, attempt: int, name: str, path: bytes, cause: BaseException, timeout_s: float, /
    ) -> None: ...

# client/python/native/entry.h explains these. A subclass has the methods _run and _recover.
class CountedFunction:
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

class Entry:
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    call: Any
    has_result: bool
    result: Any
    last_is_save: bool
    last_failed_for_all: bool
    def count(self, counter: Iterator[int] | None) -> None: ...
    def bind(self, client: Client, /) -> None: ...
    # Runs the step, and keeps its result.
    def run_last_step(self, step: Callable[[], _T], /) -> _T: ...
    # Fails the call's asynchronous save.
    def cancel(self, cause: str, /) -> None: ...
    # Takes the number of the call's next attempt, which is to fail.
    def give_up(self) -> int: ...

# These calls have ended before they were given a number. The oldest is first.
uncounted: list[Entry]

def current_entry() -> Entry: ...
def advise_huge_pages(address: int, size_bytes: int, /) -> None: ...

# `build` returns the paths to load, each with its tensor or with None for a value. `accept` gets
# the values that were loaded, by their positions in that list.
def load(
    client: Client | None,
    path: bytes,
    build: Callable[[SavedTree], list[tuple[tuple[_Key, ...], Tensor | None]]],
    accept: Callable[[dict[int, object]], None],
    rank: int,
    allow_partial: bool,
    strict_dtypes: bool,
    mark_damage: bool,
    protect: bool,
) -> _Report: ...

# Raises if a load must not go on. Otherwise returns its warning, or "".
def judge_keys(
    missing: Iterable[str],
    unused: Iterable[str],
    misfits: Iterable[str],
    found_tensor: bool,
    found_any: bool,
    allow_partial: bool,
    /,
) -> str: ...
def describe_other_shape(name: str, saved: Sequence[int], wanted: Sequence[int], /) -> str: ...
def are_one_series(first: bytes, second: bytes, /) -> bool: ...
def step_in_name(path: bytes, /) -> int | None: ...

# Returns whether the pieces hold each element of the shape exactly once.
def covers_exactly(shape: Sequence[int], pieces: Iterable[_Box], /) -> bool: ...

# Returns the boxes that hold a row-major range, each with the index of its first element.
def boxes_of_range(
    shape: Sequence[int], begin: int, end: int, /
) -> list[tuple[_Dims, _Dims, int]]: ...

# The library's load converts between any two dtypes for which this is true.
def is_castable(dtype: str, /) -> bool: ...
def is_dcp_metadata(first_bytes: bytes, /) -> bool: ...

# client/inspect/selection.h explains it.
class KeySelector:
    def __init__(self, keys: Iterable[str], /) -> None: ...
    def selects(self, name: str, /) -> bool: ...
    def unmatched(self) -> list[str]: ...
    def subtree_names(self) -> list[str]: ...
    def ancestors(self) -> list[str]: ...
    def is_ancestor(self, name: str, /) -> bool: ...

# Returns the tree as that rank sees it, and the boxes of each layout.
def read_metadata(path: bytes, rank: int, /) -> tuple[SavedTree, list[list[_Box]]]: ...

# client/python/native/resume.cc explains it.
def resume(
    client: Client | None,
    run: bytes,
    clean: bool,
    prepare: Callable[[bytes], _T],
    log_damage: Callable[[bytes], None],
) -> tuple[_T, Any, list[bytes]] | None: ...

# common/lifecycle/follower.h explains it.
class Follower:
    def __init__(self, run: bytes, after: int | None, max_waiting: int, lease_s: float) -> None: ...
    @property
    def protects_waiting(self) -> bool: ...
    def next(self) -> _Followed | None: ...

# Returns the path, the warnings, and the code and the message of an error to raise after them.
def latest(run: bytes, clean: bool, /) -> tuple[bytes | None, list[bytes], str, bytes]: ...

# Returns "removed", "spared" or "not ours", and the reason for sparing.
def discard(path: bytes, /) -> tuple[str, bytes]: ...
def read_side_files(path: bytes, /) -> dict[str, bytes]: ...
def restore_side_files(path: bytes, /) -> list[str]: ...
def clean_path(path: bytes, /) -> bytes: ...
def check_not_pinned(path: bytes, /) -> None: ...
def set_score(path: bytes, id: str, name: str, value: float, /) -> None: ...
def set_retention(
    run: bytes, last: int, every: int, best: int, metric: str, maximize: bool, /
) -> None: ...
def set_pin(path: bytes, pinned: bool, /) -> None: ...
def preempt() -> None: ...
def leave_preemptions_to(rank_pid: int, /) -> None: ...
def collect(
    client: Client | None,
    operation: str,
    compute: Callable[[], object],
    reduce: Callable[[list[object]], object] | None,
    root: int,
) -> object: ...
def check_same_keys(client: Client | None, keys: list[_Key]) -> None: ...

# Returns the tensor-parallel slice and each rank's box in it.
# There are no boxes if every rank gets the whole tensor.
def cut_optimizer_tensor(
    shape: _Dims, parameter_shape: _Dims, offsets: _Dims, sizes: _Dims, ranks: int, /
) -> tuple[_Box, list[_Box]]: ...
def plan_split(batch: object, chunks: int, spec: object, masked: bool) -> _ChunkPlan: ...
def plan_merge(chunks: list[object], spec: object, masked: bool) -> _ChunkPlan: ...
def chunk_range(extent: int, index: int, count: int, /) -> tuple[int, int]: ...
def name_ranks(ranks: list[int], /) -> str: ...
def examine_gpu(ordinal: int, size_bytes: int, /) -> _Gpu: ...

# Returns whether this host sees the file within the time that a save would wait for it.
def appears(path: bytes, /) -> bool: ...

# Writes a new file. Returns the alignment of its direct I/O, or 0 if it went through the cache.
def try_direct_write(path: bytes, /) -> int: ...
