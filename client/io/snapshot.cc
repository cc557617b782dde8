#include "client/io/snapshot.h"

#include <cstring>

#include "client/device/host_copy.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/leaf.h"
#include "common/format/shard_file.h"
#include "common/geometry/box.h"

namespace shardkeep {
namespace {

constexpr uint64_t kCacheLineBytes = 64;
// Host copies are split into tasks of this size, so that several threads can share them.
constexpr int64_t kTaskBytes = 64 << 20;

uint64_t RoomFor(const View& view) {
  return RoundUp(Extent(PackLike(view, nullptr)), kCacheLineBytes);
}

// Points `view` at `next`, and advances `next` past it. Returns the copy that fills the new place.
Snapshot::Copy Relocate(View& view, Device* device, char*& next) {
  View from = std::move(view);
  view = PackLike(from, next);
  view.device = device;
  next += RoundUp(Extent(view), kCacheLineBytes);
  View to = view;
  // Along a dimension with stride 0, there is only one element to copy.
  for (size_t d = 0; d < to.sizes.size(); ++d) {
    if (to.strides[d] == 0) to.sizes[d] = from.sizes[d] = 1;
  }
  return {std::move(to), std::move(from)};
}

// Returns a view with two rows: the first `count` elements of `view` and its last `count` elements.
// Each of the two must be contiguous.
View EndsOf(const View& view, int64_t count) {
  const int64_t size = view.element_bytes;
  return {view.data, {2, count}, {Extent(view) - count * size, size}, size, view.device};
}

}  // namespace

absl::Status Snapshot::Begin(FlatState& state, const SaveOptions& options, Progress& progress) {
  later_.clear();
  warnings_.clear();
  probes_.clear();
  std::vector<View*> prompt, late;
  // The leaf of each element of `late`, or null if that element is not steady.
  std::vector<const v1::Leaf*> steady;
  for (FlatState::Part& part : state.parts) {
    for (int r = 0; r < part.table.rows_size(); ++r) {
      FlatState::Row& row = part.rows[r];
      for (View& view : row.views) {
        const bool is_late = row.steady || (options.stage_in_background && view.device == nullptr);
        (is_late ? late : prompt).push_back(&view);
        if (is_late) steady.push_back(row.steady ? &part.table.rows(r).leaf() : nullptr);
      }
    }
  }
  const std::vector<DeviceStream> streams = std::exchange(state.streams, {});
  SK_RETURN_IF_ERROR(queues_.Follow(streams));
  std::vector<Copy> now;
  SK_RETURN_IF_ERROR(PlaceOnDevices(prompt, options.gpu_snapshot_bytes, now));
  const bool stays_on_device = !now.empty();

  uint64_t total = 4 * kCacheLineBytes * late.size();  // This is the room for the probes.
  Device* source = nullptr;
  for (const std::vector<View*>* views : {&prompt, &late}) {
    for (const View* view : *views) {
      total = std::min<uint64_t>(total + RoomFor(*view), kMaxTensorBytes);
      if (view->device != nullptr) source = view->device;
    }
  }
  SK_RETURN_IF_ERROR(memory_.Reserve(total, source));
  char* next = memory_.data();
  for (View* view : prompt) now.push_back(Relocate(*view, nullptr, next));
  for (size_t i = 0; i < late.size(); ++i) {
    const auto& [to, from] = later_.emplace_back(Relocate(*late[i], nullptr, next));
    if (steady[i] == nullptr) continue;
    const int64_t count =
        std::min<int64_t>(PlanCopy(to, from).run, kCacheLineBytes / to.element_bytes);
    const auto probe = [&, ends = EndsOf(from, count)] {
      char* const room = std::exchange(next, next + 2 * kCacheLineBytes);
      return Copy{View::Dense(room, ends.sizes, ends.element_bytes), ends};
    };
    probes_.push_back({steady[i], now.emplace_back(probe()).to.data, probe()});
  }

  absl::Status status = Start(now);
  status.Update(queues_.Precede(streams));
  // The writer's lanes will read the copy on the device, a buffer at a time, so they must wait for
  // it.
  if (stays_on_device) status.Update(pipeline_.Follow(streams));
  SK_RETURN_IF_ERROR(status);
  return CopyFromHost(now, progress);
}

absl::StatusOr<Snapshot::Marks> Snapshot::Continue(Progress& progress) {
  SK_RETURN_IF_ERROR(Start(later_));
  SK_RETURN_IF_ERROR(CopyFromHost(later_, progress));
  for (const Probe& probe : probes_) {
    const auto& [to, from] = probe.after;
    if (from.device == nullptr) {
      HostCopy(to, from);
    } else {
      SK_RETURN_IF_ERROR(queues_.Copy(to, from));
    }
  }
  Marks marks;
  for (const Copy& copy : later_) {
    Device* const device = copy.from.device;
    if (device == nullptr || marks.contains(device->ordinal())) continue;
    SK_ASSIGN_OR_RETURN(marks[device->ordinal()], queues_.Of(device).Mark());
  }
  return marks;
}

absl::Status Snapshot::CheckSteady() const {
  for (const auto& [leaf, before, after] : probes_) {
    if (std::memcmp(before, after.to.data, Extent(after.to)) == 0) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        Quoted(FlatKey(*leaf)), " was changed while its copy overlapped with training, by ",
        "something that did not wait for the copy as the optimizer's step does"));
  }
  return absl::OkStatus();
}

absl::Status Snapshot::PlaceOnDevices(std::vector<View*>& views, uint64_t budget_bytes,
                                      std::vector<Copy>& copies) {
  struct Share {
    std::vector<View*> views;
    uint64_t size_bytes = 0;
  };
  std::map<Device*, Share> shares;
  std::erase_if(views, [&](View* view) {
    if (view->device == nullptr || budget_bytes == 0 || !view->device->CopiesWithin()) return false;
    Share& share = shares[view->device];
    const uint64_t room = RoomFor(*view);
    if (room > std::min<uint64_t>(budget_bytes, kMaxTensorBytes) - share.size_bytes) return false;
    share.size_bytes += room;
    share.views.push_back(view);
    return true;
  });
  std::erase_if(spares_, [&](const auto& spare) {
    return !shares.contains(spare.first) || spare.second.size_bytes > budget_bytes;
  });
  for (const auto& [device, share] : shares) {
    const absl::Status reserved = ReserveSpare(device, share.size_bytes);
    if (absl::IsResourceExhausted(reserved)) {
      warnings_.push_back(absl::StrCat("GPU ", device->ordinal(), " does not have ",
                                       FormatBytes(share.size_bytes),
                                       " to spare for a snapshot, so the state was copied to the "
                                       "host while training waited"));
      views.insert(views.end(), share.views.begin(), share.views.end());
      continue;
    }
    SK_RETURN_IF_ERROR(reserved);
    char* next = static_cast<char*>(spares_[device].memory.get());
    for (View* view : share.views) copies.push_back(Relocate(*view, device, next));
  }
  return absl::OkStatus();
}

absl::Status Snapshot::ReserveSpare(Device* device, uint64_t size_bytes) {
  Spare& spare = spares_[device];
  if (size_bytes <= spare.size_bytes) return absl::OkStatus();
  spare = {};
  SK_ASSIGN_OR_RETURN(spare.memory, queues_.Of(device).Allocate(size_bytes));
  spare.size_bytes = size_bytes;
  return absl::OkStatus();
}

absl::Status Snapshot::Start(const std::vector<Copy>& copies) {
  for (const auto& [to, from] : copies) {
    if (from.device != nullptr) SK_RETURN_IF_ERROR(queues_.Copy(to, from));
  }
  return absl::OkStatus();
}

absl::Status Snapshot::CopyFromHost(const std::vector<Copy>& copies, Progress& progress) {
  const auto bytes_of = [](const View& view) { return Volume(view.sizes) * view.element_bytes; };
  std::vector<Copy> pieces;
  uint64_t total = 0;
  for (const Copy& copy : copies) {
    if (copy.from.device != nullptr) continue;
    total += bytes_of(copy.to);
    const int64_t count = Volume(copy.to.sizes);
    const int64_t step = kTaskBytes / copy.to.element_bytes;
    for (int64_t begin = 0; begin < count; begin += step) {
      SplitRange(copy.to.sizes, begin, std::min(begin + step, count), [&](const Box& box, int64_t) {
        pieces.push_back({copy.to.Slice(box), copy.from.Slice(box)});
      });
    }
  }
  if (pieces.empty()) return absl::OkStatus();
  progress.Restart(total);
  size_t next = 0;
  return pipeline_.Run(progress, [&]() -> Pipeline::Task {
    const size_t first = next;
    int64_t bytes = 0;
    while (next < pieces.size() && bytes < kTaskBytes) bytes += bytes_of(pieces[next++].to);
    if (first == next) return nullptr;
    return [&pieces, &progress, first, end = next, bytes](Lane&) {
      for (size_t i = first; i < end; ++i) HostCopyPastCache(pieces[i].to, pieces[i].from);
      progress.done_bytes += bytes;
      return absl::OkStatus();
    };
  });
}

absl::Status WaitForCopies(const Snapshot::Marks& marks, const std::vector<GpuStream>& streams) {
  for (const auto& [ordinal, mark] : marks) {
    bool ordered = false;
    for (const GpuStream& stream : streams) {
      if (stream.device != ordinal) continue;
      SK_RETURN_IF_ERROR(mark->Precede(stream.stream));
      ordered = true;
    }
    if (!ordered) SK_RETURN_IF_ERROR(mark->Wait());
  }
  return absl::OkStatus();
}

}  // namespace shardkeep
