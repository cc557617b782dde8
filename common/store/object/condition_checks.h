// Finds out whether a server honours the conditions of requests, by sending requests that it must
// refuse. Each server is asked once in the life of a process.
#ifndef SHARDKEEP_COMMON_STORE_OBJECT_CONDITION_CHECKS_H_
#define SHARDKEEP_COMMON_STORE_OBJECT_CONDITION_CHECKS_H_

#include <map>
#include <mutex>
#include <set>
#include <string>

#include "common/store/object/objects.h"

namespace shardkeep {

// Thread-safe.
class ConditionChecks {
 public:
  explicit ConditionChecks(Objects& objects) : objects_(objects) {}

  // Returns Unimplemented, with advice, unless the server honours both conditions of a write.
  // `own` is an empty object that the caller has just written.
  absl::Status RequireConditionalWrites(const std::string& own);

  // Returns true if the server refuses to delete a version other than the one that is named, and
  // refuses to replace a version of an object that has been deleted. `scratch` is an unused path.
  bool DeletesSafely(const std::string& scratch);

 private:
  Objects& objects_;
  std::mutex mu_;
  std::set<std::string> honour_writes_;
  std::map<std::string, bool> deletes_safely_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_OBJECT_CONDITION_CHECKS_H_
