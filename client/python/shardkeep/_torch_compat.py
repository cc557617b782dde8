"""Supplies what the older supported releases of PyTorch lack, or have under another name."""

import enum
import inspect
import os
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import torch
import torch.distributed as dist
from torch.distributed.checkpoint import staging, state_dict_saver

T = TypeVar("T")

if TYPE_CHECKING or hasattr(state_dict_saver, "AsyncCheckpointerType"):
    from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType
else:

    class AsyncCheckpointerType(enum.Enum):
        THREAD = "thread"
        PROCESS = "process"


if TYPE_CHECKING or hasattr(state_dict_saver, "AsyncSaveResponse"):
    from torch.distributed.checkpoint.state_dict_saver import AsyncSaveResponse
else:

    @dataclass
    class AsyncSaveResponse:
        staging_completion: Future[None]
        upload_completion: Future[None]


def is_default_stager(stager: object) -> bool:
    return type(stager) is getattr(staging, "DefaultStager", None)


_DEFAULTS = {
    "async_checkpointer_type": AsyncCheckpointerType.THREAD,
    "async_stager": None,
    "no_dist": False,
    "use_collectives": True,
}


def call_dcp(function: Callable[..., T], state_dict: object, **arguments: object) -> T:
    """Calls a function of DCP, without the arguments that it lacks in this release of PyTorch.

    Raises TypeError if such an argument does not have its default value.
    """
    for name in arguments.keys() - inspect.signature(function).parameters.keys():
        value = arguments.pop(name)
        # These releases work alone whenever there is no process group.
        if value != _DEFAULTS[name] and (name != "no_dist" or dist.is_initialized()):
            raise TypeError(
                f"this call goes to torch.distributed.checkpoint.{function.__name__}, which takes "
                f"no {name} in PyTorch {torch.__version__}"
            )
    return function(state_dict, **arguments)


def store_of(group: dist.ProcessGroup) -> dist.Store:
    """Returns the group's own part of the job's rendezvous store."""
    return dist.distributed_c10d._get_process_group_store(group)


def root_of(store: dist.Store) -> dist.Store:
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    return store


def connect_again(group: dist.ProcessGroup) -> dist.Store:
    """Returns a part of the rendezvous store that only this group uses, on a new connection.

    PyTorch's own connection is locked while any thread waits on it.
    """
    store = store_of(group)
    if hasattr(store, "clone"):
        return store.clone()
    if not isinstance(root := root_of(store), dist.TCPStore):
        return store
    # A store does not reveal its prefix, so this makes another that is unique to the group.
    prefix = f"{os.environ.get('TORCHELASTIC_RUN_ID')}/{group.group_name}"
    return dist.PrefixStore(prefix, dist.TCPStore(root.host, root.port))
