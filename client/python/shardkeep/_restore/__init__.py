"""Fills a state dict from a checkpoint.

The state dict that a load fills is called its *target*. A load has three phases:

1. `target` walks the target beside the checkpoint's tree (`saved_tree`), and collects what must be
   read in a `read_plan.ReadPlan`. The walk changes nothing in the target.
2. The C++ library, or DCP's reader, reads the tensors and the values.
3. The `assembly.Deferred` functions that the walk returned put the results into the target.

Start with `load`, which runs the three phases.
"""
