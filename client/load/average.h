// Fills a window of an export with the elements of one checkpoint, or with the mean of several.
#ifndef SHARDKEEP_CLIENT_LOAD_AVERAGE_H_
#define SHARDKEEP_CLIENT_LOAD_AVERAGE_H_

#include <string>
#include <vector>

#include "client/load/local_load.h"

namespace shardkeep {

// The elements `begin` to `end` of a tensor, in row-major order, which go to `data` as `dtype`.
struct WindowPiece {
  const Entry* entry;
  DType dtype;
  int64_t begin;
  int64_t end;
  char* data;
};

// Fills each piece with the mean over `loaders`. A piece whose dtype cannot be cast, such as an
// integer, is taken from the last loader. Adds the warnings of the loads and casts to `warnings`.
absl::Status LoadMean(std::vector<LocalLoader>& loaders, const std::vector<WindowPiece>& pieces,
                      std::vector<std::string>& warnings);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_AVERAGE_H_
