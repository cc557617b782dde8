"""Turns a state dict into the tree of tensors and values that the C++ library saves.

Start with `encoder`, which walks the state dict. `sharding` and `dtensor_layout` find the part of
each tensor that this rank holds, and `value_codec` converts the leaves that are not tensors.
"""
