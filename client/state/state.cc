#include "shardkeep/state.h"

#include "common/format/little_endian.h"

namespace shardkeep {

Mapping::Mapping() = default;

Mapping::Mapping(std::initializer_list<Entry> entries) {
  for (const auto& [key, state] : entries) (*this)[key] = state;
}

Mapping::Mapping(const Mapping& other) {
  for (const auto& [key, state] : other) (*this)[key] = state;
}

Mapping::Mapping(Mapping&& other) noexcept = default;

Mapping& Mapping::operator=(Mapping other) noexcept {
  entries_.swap(other.entries_);
  index_.swap(other.index_);
  return *this;
}

Mapping::~Mapping() = default;

State& Mapping::operator[](const Key& key) {
  if (State* found = Find(key)) return *found;
  const auto entry = entries_.emplace(entries_.end(), key, State());
  index_.emplace(key, entry);
  return entry->second;
}

State* Mapping::Find(const Key& key) { return const_cast<State*>(std::as_const(*this).Find(key)); }

const State* Mapping::Find(const Key& key) const {
  const auto found = index_.find(key);
  return found == index_.end() ? nullptr : &found->second->second;
}

bool Mapping::Erase(const Key& key) {
  const auto node = index_.extract(key);
  if (node) entries_.erase(node.mapped());
  return !node.empty();
}

std::list<Mapping::Entry>::iterator Mapping::begin() { return entries_.begin(); }
std::list<Mapping::Entry>::iterator Mapping::end() { return entries_.end(); }
std::list<Mapping::Entry>::const_iterator Mapping::begin() const { return entries_.begin(); }
std::list<Mapping::Entry>::const_iterator Mapping::end() const { return entries_.end(); }

State& State::operator[](const Key& key) {
  if (is<None>()) value_ = Mapping();
  return as<Mapping>()[key];
}

const State* State::Find(const Key& key) const {
  return is<Mapping>() ? as<Mapping>().Find(key) : nullptr;
}

void State::SetUnsigned(uint64_t number) {
  if (number <= INT64_MAX) {
    value_ = static_cast<int64_t>(number);
    return;
  }
  BigInteger big;
  AppendLittle(big.bytes, number);
  big.bytes += '\0';  // An extra zero byte keeps the number positive.
  value_ = std::move(big);
}

State PerRank(State state) {
  state.set_per_rank(true);
  return state;
}

}  // namespace shardkeep
