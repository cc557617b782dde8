#include "client/protocol/call_scope.h"

#include <vector>

namespace shardkeep {
namespace {

// This is a raw pointer so that it has no destructor, because a program may save while it exits.
thread_local std::vector<const CallScope*>* open_scopes = nullptr;

void Enter(const CallScope* scope) {
  if (open_scopes == nullptr) open_scopes = new std::vector<const CallScope*>;
  open_scopes->push_back(scope);
}

}  // namespace

CallScope::CallScope(CallCounter& rank) : rank_(&rank), call_(&own_) {
  for (size_t i = 0; open_scopes != nullptr && i < open_scopes->size(); ++i) {
    if ((*open_scopes)[i]->rank_ == rank_) call_ = (*open_scopes)[i]->call_;
  }
  if (call_ == &own_) own_.number = ++rank;
  Enter(this);
}

CallScope::CallScope(const CallCounter& rank, CallState& call) : rank_(&rank), call_(&call) {
  Enter(this);
}

CallScope::~CallScope() {
  std::erase(*open_scopes, this);
  if (open_scopes->empty()) delete std::exchange(open_scopes, nullptr);
}

}  // namespace shardkeep
