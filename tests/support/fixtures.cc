#include "tests/support/files.h"

namespace shardkeep {

std::string FixturePath(const std::string& name) { return SHARDKEEP_FIXTURES "/" + name; }

}  // namespace shardkeep
