// Views, copies and comparisons of tensors that have one shard, in host or GPU memory.
#ifndef SHARDKEEP_CLIENT_MICROBATCH_PIECES_H_
#define SHARDKEEP_CLIENT_MICROBATCH_PIECES_H_

#include <vector>

#include "absl/status/statusor.h"
#include "shardkeep/tensor.h"

namespace shardkeep {

// A whole tensor that views `box`, which is counted from the shard's corner.
absl::StatusOr<Tensor> ViewPiece(const Tensor& tensor, const Box& box);

struct PlacedPiece {
  Tensor tensor;
  Box box;
};

// A new tensor, where the first piece is, that has each piece in its box and zeros elsewhere.
absl::StatusOr<Tensor> AssemblePieces(const Dims& shape, const std::vector<PlacedPiece>& pieces);

// The elements, row-major. Waits for a GPU tensor's stream.
absl::StatusOr<std::string> BytesOfPiece(const Tensor& tensor);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_MICROBATCH_PIECES_H_
