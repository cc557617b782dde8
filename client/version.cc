#include "shardkeep/version.h"

namespace shardkeep {

const char* Version() { return SHARDKEEP_VERSION; }

}  // namespace shardkeep
