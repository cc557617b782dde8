#include "client/load/average.h"

#include <algorithm>
#include <functional>

#include "absl/algorithm/container.h"
#include "client/device/host_copy.h"
#include "client/load/window_target.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/dtype.h"

namespace shardkeep {
namespace {

// The mean of this many elements is computed at a time, in two buffers of float64.
constexpr int64_t kMeanElements = 2 << 20;

absl::Status LoadPieces(LocalLoader& loader, const std::vector<WindowPiece>& pieces,
                        std::vector<std::string>& warnings) {
  if (pieces.empty()) return absl::OkStatus();
  State target;
  for (const WindowPiece& piece : pieces) {
    AddElements(target, *piece.entry, piece.dtype, piece.begin, piece.end, piece.data);
  }
  SK_ASSIGN_OR_RETURN(const LoadReport loaded, loader.Load(target, {}, 0));
  absl::c_copy(loaded.warnings, std::back_inserter(warnings));
  return absl::OkStatus();
}

View RowOf(void* data, DType dtype, int64_t count) {
  return View::Dense(static_cast<char*>(data), {count}, ElementBytes(dtype));
}

// `pieces` have `count` elements in all.
absl::Status AverageBatch(std::vector<LocalLoader>& loaders, const std::vector<WindowPiece>& pieces,
                          int64_t count, std::vector<std::string>& warnings) {
  // Negative zero is the one start that leaves every first summand as it is.
  std::vector<double> sum(count, -0.0);
  std::vector<double> summand(count);
  std::vector<WindowPiece> widened = pieces;
  double* next = summand.data();
  for (WindowPiece& piece : widened) {
    piece.dtype = DType::kFloat64;
    piece.data = reinterpret_cast<char*>(std::exchange(next, next + (piece.end - piece.begin)));
  }
  for (LocalLoader& loader : loaders) {
    SK_RETURN_IF_ERROR(LoadPieces(loader, widened, warnings));
    std::transform(sum.begin(), sum.end(), summand.begin(), sum.begin(), std::plus<>());
  }
  for (double& element : sum) element /= static_cast<double>(loaders.size());
  next = sum.data();
  for (const WindowPiece& piece : pieces) {
    const int64_t size = piece.end - piece.begin;
    const View mean = RowOf(std::exchange(next, next + size), DType::kFloat64, size);
    if (HostCast(RowOf(piece.data, piece.dtype, size), piece.dtype, mean, DType::kFloat64) > 0) {
      warnings.push_back(absl::StrCat("the mean of ", Quoted(piece.entry->name),
                                      " has numbers that are too large for ",
                                      DTypeName(piece.dtype), ", which became infinite"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status LoadMean(std::vector<LocalLoader>& loaders, const std::vector<WindowPiece>& pieces,
                      std::vector<std::string>& warnings) {
  std::vector<WindowPiece> copied;
  std::vector<WindowPiece> batch;
  int64_t count = 0;
  for (WindowPiece rest : pieces) {
    if (loaders.size() == 1 || !IsCastable(rest.dtype)) {
      copied.push_back(rest);
      continue;
    }
    while (rest.begin < rest.end) {
      const int64_t size = std::min(rest.end - rest.begin, kMeanElements - count);
      batch.emplace_back(rest).end = rest.begin + size;
      rest.begin += size;
      rest.data += size * ElementBytes(rest.dtype);
      count += size;
      if (count < kMeanElements) continue;
      SK_RETURN_IF_ERROR(AverageBatch(loaders, batch, std::exchange(count, 0), warnings));
      batch.clear();
    }
  }
  SK_RETURN_IF_ERROR(AverageBatch(loaders, batch, count, warnings));
  return LoadPieces(loaders.back(), copied, warnings);
}

}  // namespace shardkeep
