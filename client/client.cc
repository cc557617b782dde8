#include "shardkeep/client.h"

#include "client/coordinator/connect.h"
#include "client/rank.h"
#include "common/base/status.h"
#include "common/store/open_store.h"

namespace shardkeep {

absl::StatusOr<Client> Client::Connect(const ClientOptions& options) {
  if (options.address.empty()) return ConnectWithoutAddress(options);
  SK_ASSIGN_OR_RETURN(std::unique_ptr<Rank> rank, Rank::Create(options, DefaultStores()));
  return Client(std::move(rank));
}

Client::Client(std::unique_ptr<Rank> rank) : rank_(std::move(rank)) {}

Client::Client(Client&& other) noexcept = default;

Client& Client::operator=(Client&& other) noexcept {
  const Client old(std::exchange(rank_, std::move(other.rank_)));
  return *this;
}

Client::~Client() {
  // In a forked child its threads do not exist, and its connection is the parent's.
  if (rank_ && !rank_->CheckProcess().ok()) std::ignore = rank_.release();
}

absl::StatusOr<SaveResult> Client::Save(absl::string_view path, const State& state,
                                        const SaveOptions& options) {
  return rank_->Save(path, state, options);
}

PendingSave Client::AsyncSave(absl::string_view path, const State& state,
                              const SaveOptions& options) {
  return rank_->AsyncSave(path, state, options);
}

absl::Status Client::FailSave(absl::string_view path, const absl::Status& cause) {
  return rank_->FailSave(path, cause);
}

absl::StatusOr<std::optional<LoadReport>> Client::LoadLatest(absl::string_view run, State& target,
                                                             const LoadOptions& options) {
  return rank_->LoadLatest(run, target, options);
}

absl::StatusOr<std::optional<LoadReport>> Client::LoadLatest(absl::string_view run, State& target,
                                                             const LoadOptions& options,
                                                             const ResumeOptions& resume) {
  return rank_->LoadLatest(run, target, options, resume);
}

absl::StatusOr<bool> Client::ShouldSave(int64_t step) { return rank_->ShouldSave(step); }

bool Client::preempted() const { return rank_->preempted(); }

int Client::rank() const { return rank_->options().rank; }

Collectives Client::collectives() { return rank_->collectives(); }

absl::StatusOr<LoadReport> Client::Load(absl::string_view path, State& target,
                                        const LoadOptions& options) {
  return rank_->Load(path, target, options);
}

}  // namespace shardkeep
