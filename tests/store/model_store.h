// The contract of CheckpointStore in its simplest form: each decision is one atomic step beside a
// bucket of flat keys. Code above the interface that passes the simulation on this back end relies
// on nothing that only a POSIX file system has.
#ifndef SHARDKEEP_TESTS_STORE_MODEL_STORE_H_
#define SHARDKEEP_TESTS_STORE_MODEL_STORE_H_

#include <memory>

#include "tests/store/back_end.h"

namespace shardkeep {

std::unique_ptr<SimulatedBackEnd> NewModelBackEnd();

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_STORE_MODEL_STORE_H_
