"""Makes the process-wide changes that `import shardkeep` needs. Importing this module does it."""

from shardkeep import _pickle_names
from shardkeep._dcp import module_aliases
from shardkeep._runtime import data_loader_workers

_pickle_names.install()
module_aliases.install()
data_loader_workers.install()
