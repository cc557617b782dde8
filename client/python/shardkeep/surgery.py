"""Loads a checkpoint into a model whose names or shapes differ from the saved ones.

For example, `Surgery(compose={"model.kv": cat([saved("model.k"), saved("model.v")])})` fuses two
saved tensors, when it is given to a load as its `surgery`.
"""

from shardkeep._restore.sources import Source, cat, saved, stack
from shardkeep._restore.surgery_rules import Surgery

__all__ = ["Source", "Surgery", "cat", "saved", "stack"]
