// The library's version.
#ifndef SHARDKEEP_VERSION_H_
#define SHARDKEEP_VERSION_H_

namespace shardkeep {

// Returns the version, such as "0.1.0".
const char* Version();

}  // namespace shardkeep

#endif  // SHARDKEEP_VERSION_H_
