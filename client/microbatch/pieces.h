// Views, copies and comparisons of tensors that have one shard, in host or GPU memory.
#ifndef SHARDKEEP_CLIENT_MICROBATCH_PIECES_H_
#define SHARDKEEP_CLIENT_MICROBATCH_PIECES_H_

#include <vector>

#include "absl/status/statusor.h"
#include "shardkeep/tensor.h"

namespace shardkeep {

// Returns a whole tensor that is a view of `box` of `tensor`. The box's offsets are relative to the
// shard's first element.
absl::StatusOr<Tensor> ViewPiece(const Tensor& tensor, const Box& box);

struct PlacedPiece {
  Tensor tensor;
  Box box;
};

// Returns a new tensor that has each piece in its box and zeros elsewhere. The tensor is on the
// same device as the pieces. Returns InvalidArgument if the pieces are on different devices.
absl::StatusOr<Tensor> AssemblePieces(const Dims& shape, const std::vector<PlacedPiece>& pieces);

// Returns the tensor's elements in row-major order. For a GPU tensor, it waits for the tensor's
// stream.
absl::StatusOr<std::string> BytesOfPiece(const Tensor& tensor);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_MICROBATCH_PIECES_H_
