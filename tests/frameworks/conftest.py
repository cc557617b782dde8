import os
import sys

import ranks

# Before Python 3.13, the process that preloads does not get this process's sys.path.
os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)

# Each framework takes seconds to import, so the ranks are forked from a process that has done it.
ranks.preload(
    [
        "job",
        "megatron_on_cpu",
        "peft",
        "shardkeep.integrations.fabric",
        "shardkeep.integrations.lightning",
        "shardkeep.integrations.megatron",
        "shardkeep.integrations.torchtitan",
        "shardkeep.integrations.transformers",
        "torchtitan.components.optim",
    ]
)
