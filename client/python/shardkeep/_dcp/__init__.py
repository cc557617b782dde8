"""Works with torch.distributed.checkpoint (DCP): its arguments, its readers and its checkpoints.

Start with `routing`, which decides whether Shardkeep can serve a call or must pass it on to DCP.
"""
