#include "shardkeep/collectives.h"

#include <set>

#include "absl/strings/str_join.h"
#include "client/rank.h"
#include "client/state/value_codec.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/checksum.h"
#include "common/format/rank_ranges.h"
#include "common/protocol/messages.h"

namespace shardkeep {
namespace {

using Values = Collectives::Values;
using Flow = v1::CollectiveTask;
using Give = std::function<absl::StatusOr<Values>()>;

absl::StatusOr<v1::Contribution> Contribute(const Give& give) {
  v1::Contribution given;
  SK_ASSIGN_OR_RETURN(const Values values, give());
  for (const State& value : values) {
    if (value.is<Tensor>() || HasOwnLeaves(value))
      return Invalid("a collective takes no tensor and no per-rank part");
    SK_ASSIGN_OR_RETURN(*given.add_values(), EncodeValue(value));
  }
  SK_RETURN_IF_ERROR(
      CheckLimit(given.ByteSizeLong(), kMaxContributionBytes, "bytes from one rank"));
  return given;
}

// Makes an operation that consists of several attempts count as one call.
std::unique_ptr<CallScope> OneCall(Rank* rank) {
  return rank != nullptr ? std::make_unique<CallScope>(rank->calls()) : nullptr;
}

enum class Part { kFirst, kLater };

// Runs one attempt of a collective. `give` runs only on the ranks whose values the flow takes.
absl::StatusOr<Values> Pass(Rank* rank, const char* name, Flow::Flow flow, int root,
                            const Give& give, Part part = Part::kFirst) {
  const int world_size = rank != nullptr ? rank->options().world_size : 1;
  const bool from_root = flow == Flow::FLOW_BROADCAST || flow == Flow::FLOW_SCATTER;
  const bool gives = !from_root || root == (rank != nullptr ? rank->options().rank : 0);
  const bool valid_root = root >= 0 && root < world_size;
  v1::CollectiveTask task;
  task.set_name(name);
  task.set_flow(flow);
  task.set_continues_call(part == Part::kLater);
  task.set_root(valid_root ? root : 0);

  v1::Contribution values;
  const auto contribute = [&] {
    if (!valid_root) return Invalid("the root ", root, " is outside the world size ", world_size);
    if (!gives) return absl::OkStatus();
    SK_ASSIGN_OR_RETURN(values, Contribute(give));
    if (flow == Flow::FLOW_SCATTER && values.values_size() != world_size) {
      return Invalid("it gave ", Counted(values.values_size(), "value"), " for ",
                     Counted(world_size, "rank"));
    }
    return absl::OkStatus();
  };
  if (world_size == 1) {
    if (const absl::Status status = Guarded(contribute); !status.ok())
      return FailedAlone(name, status);
  } else {
    SK_ASSIGN_OR_RETURN(values, rank->Collect(task, [&]() -> absl::StatusOr<v1::Contribution> {
      // Send the failure as a contribution, so that the error lists every rank that fails and not
      // just the first.
      if (const absl::Status status = Guarded(contribute); !status.ok()) {
        values.Clear();
        values.set_failure_code(static_cast<uint32_t>(status.code()));
        values.set_failure(std::string(status.message().substr(0, kMaxCauseBytes)));
      }
      return std::move(values);
    }));
  }
  Values decoded;
  for (const std::string& value : values.values()) {
    SK_ASSIGN_OR_RETURN(decoded.emplace_back(), DecodeValue(value));
  }
  return decoded;
}

Give AsList(const Collectives::Compute& compute) {
  return [&compute]() -> absl::StatusOr<Values> {
    Values values;
    SK_ASSIGN_OR_RETURN(values.emplace_back(), compute());
    return values;
  };
}

absl::StatusOr<State> Only(absl::StatusOr<Values> values) {
  SK_RETURN_IF_ERROR(values.status());
  if (values->size() != 1)
    return absl::InternalError("the coordinator's answer does not fit the request");
  return std::move(values->front());
}

// For each rank, `lists` holds either its keys or the number of a rank that has the same keys.
std::string DescribeMissingKeys(const Values& lists) {
  constexpr size_t kShownKeys = 64;
  std::map<int64_t, std::vector<uint32_t>> ranks_like;
  std::map<std::string, std::set<int64_t>> owners;
  for (int64_t rank = 0; rank < std::ssize(lists); ++rank) {
    const std::vector<State>* keys = ItemsOf(lists[rank]);
    ranks_like[keys != nullptr ? rank : lists[rank].as<int64_t>()].push_back(rank);
    for (size_t i = 0; keys != nullptr && i < keys->size(); ++i)
      owners[(*keys)[i].as<std::string>()].insert(rank);
  }
  std::erase_if(owners, [&](const auto& key) { return key.second.size() == ranks_like.size(); });
  std::vector<std::string> lines;
  for (const auto& [key, have] : owners) {
    if (lines.size() == kShownKeys) break;
    std::vector<uint32_t> lacking;
    for (const auto& [first, ranks] : ranks_like) {
      if (!have.contains(first)) lacking.insert(lacking.end(), ranks.begin(), ranks.end());
    }
    lines.push_back(absl::StrCat(key, " is missing on ", NameRanks(lacking)));
  }
  if (owners.size() > kShownKeys)
    lines.push_back(absl::StrCat("and ", owners.size() - kShownKeys, " more"));
  return "the ranks have different keys: " + absl::StrJoin(lines, "; ");
}

}  // namespace

absl::Status Collectives::Barrier() {
  return Pass(rank_, "barrier", Flow::FLOW_NONE, 0, [] { return Values(); }).status();
}

absl::StatusOr<State> Collectives::Broadcast(const State& value, int root) {
  return BroadcastFrom([&] { return value; }, root);
}

absl::StatusOr<Values> Collectives::Gather(const State& value, int root) {
  return GatherFrom([&] { return value; }, root);
}

absl::StatusOr<Values> Collectives::AllGather(const State& value) {
  return AllGatherFrom([&] { return value; });
}

absl::StatusOr<State> Collectives::Scatter(const Values& values, int root) {
  return ScatterFrom([&] { return values; }, root);
}

absl::StatusOr<State> Collectives::BroadcastFrom(const Compute& compute, int root) {
  return Only(Pass(rank_, "broadcast", Flow::FLOW_BROADCAST, root, AsList(compute)));
}

absl::StatusOr<Values> Collectives::GatherFrom(const Compute& compute, int root) {
  return Pass(rank_, "gather", Flow::FLOW_GATHER, root, AsList(compute));
}

absl::StatusOr<Values> Collectives::AllGatherFrom(const Compute& compute) {
  return Pass(rank_, "all_gather", Flow::FLOW_ALL_GATHER, 0, AsList(compute));
}

absl::StatusOr<State> Collectives::ScatterFrom(const Give& compute, int root) {
  return Only(Pass(rank_, "scatter", Flow::FLOW_SCATTER, root, compute));
}

absl::StatusOr<State> Collectives::AllReduce(
    const Compute& compute, const std::function<absl::StatusOr<State>(Values)>& reduce, int root) {
  const std::unique_ptr<CallScope> call = OneCall(rank_);
  SK_ASSIGN_OR_RETURN(Values values,
                      Pass(rank_, "all_reduce", Flow::FLOW_GATHER, root, AsList(compute)));
  const Compute reduction = [&] { return reduce(std::move(values)); };
  return Only(Pass(rank_, "the reduction of all_reduce", Flow::FLOW_BROADCAST, root,
                   AsList(reduction), Part::kLater));
}

absl::StatusOr<State> Collectives::ReduceScatter(
    const Compute& compute, const std::function<absl::StatusOr<Values>(Values)>& reduce, int root) {
  const std::unique_ptr<CallScope> call = OneCall(rank_);
  SK_ASSIGN_OR_RETURN(Values values,
                      Pass(rank_, "reduce_scatter", Flow::FLOW_GATHER, root, AsList(compute)));
  return Only(Pass(
      rank_, "the reduction of reduce_scatter", Flow::FLOW_SCATTER, root,
      [&] { return reduce(std::move(values)); }, Part::kLater));
}

absl::Status Collectives::CheckSameKeys(const std::vector<Key>& keys) {
  const std::unique_ptr<CallScope> call = OneCall(rank_);
  std::set<std::string> names;
  for (const Key& key : keys) {
    const auto* name = std::get_if<std::string>(&key);
    names.insert(name != nullptr ? Quoted(*name) : absl::StrCat(std::get<int64_t>(key)));
  }
  // Compare fingerprints first. Each rank learns the first rank that has the same keys, or None if
  // all ranks have the same keys.
  const auto first_alike = [](const Values& fingerprints) {
    std::map<std::string, int64_t> firsts;
    Values result;
    for (const State& one : fingerprints) {
      result.emplace_back(firsts.try_emplace(one.as<Bytes>().data, result.size()).first->second);
    }
    return firsts.size() == 1 ? Values(result.size()) : result;
  };
  constexpr const char* kName = "the check of keys";
  const auto own_fingerprint = [&] {
    return Values{Bytes{Fingerprint(absl::StrJoin(names, "\n"))}};
  };
  SK_ASSIGN_OR_RETURN(const Values fingerprints,
                      Pass(rank_, kName, Flow::FLOW_GATHER, 0, own_fingerprint));
  const auto firsts = [&] { return first_alike(fingerprints); };
  SK_ASSIGN_OR_RETURN(const State first,
                      Only(Pass(rank_, kName, Flow::FLOW_SCATTER, 0, firsts, Part::kLater)));
  if (first.is<None>()) return absl::OkStatus();

  const bool is_first = first.as<int64_t>() == rank_->options().rank;
  const auto own_list = [&] {
    return Values{is_first ? State(List{{names.begin(), names.end()}}) : first};
  };
  SK_ASSIGN_OR_RETURN(const Values lists,
                      Pass(rank_, kName, Flow::FLOW_GATHER, 0, own_list, Part::kLater));
  const auto describe = [&] { return Values{DescribeMissingKeys(lists)}; };
  SK_ASSIGN_OR_RETURN(const State text,
                      Only(Pass(rank_, kName, Flow::FLOW_BROADCAST, 0, describe, Part::kLater)));
  return absl::FailedPreconditionError(text.as<std::string>());
}

}  // namespace shardkeep
