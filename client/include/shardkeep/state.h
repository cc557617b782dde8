// The typed tree that is saved and loaded.
#ifndef SHARDKEEP_STATE_H_
#define SHARDKEEP_STATE_H_

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <list>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "shardkeep/tensor.h"

namespace shardkeep {

class State;

struct None {
  friend bool operator==(None, None) = default;
};

// An integer of any size, in two's complement with the least significant byte first.
struct BigInteger {
  std::string bytes;
  friend bool operator==(const BigInteger&, const BigInteger&) = default;
};

struct Bytes {
  std::string data;
  friend bool operator==(const Bytes&, const Bytes&) = default;
};

// An object that the program has encoded itself. The State's tag can name the encoding.
struct Blob {
  std::string data;
  friend bool operator==(const Blob&, const Blob&) = default;
};

// A mapping's key: UTF-8 text or an integer. 3 and "3" are different keys.
struct Key : std::variant<std::string, int64_t> {
  Key(std::string name) : variant(std::move(name)) {}
  Key(const char* name) : variant(std::string(name)) {}
  template <std::integral Integer>
  Key(Integer number) : variant(static_cast<int64_t>(number)) {}
};

// A mapping that keeps its entries in insertion order. A reference to an entry stays valid until
// that entry is erased.
class Mapping {
 public:
  using Entry = std::pair<const Key, State>;

  Mapping();
  Mapping(std::initializer_list<Entry> entries);
  Mapping(const Mapping& other);
  Mapping(Mapping&& other) noexcept;
  Mapping& operator=(Mapping other) noexcept;
  ~Mapping();

  // Returns the value under `key`, after adding None there if the key is new.
  State& operator[](const Key& key);
  // Returns the value under `key`, or null if there is no such key.
  State* Find(const Key& key);
  const State* Find(const Key& key) const;
  // Removes `key`. Returns false if there was no such key.
  bool Erase(const Key& key);

  size_t size() const { return index_.size(); }
  bool empty() const { return index_.empty(); }
  std::list<Entry>::iterator begin();
  std::list<Entry>::iterator end();
  std::list<Entry>::const_iterator begin() const;
  std::list<Entry>::const_iterator end() const;

 private:
  std::list<Entry> entries_;
  std::map<Key, std::list<Entry>::iterator> index_;
};

// A list or a tuple with no tensor or per-rank part in it is stored as one value.
struct List {
  std::vector<State> items;
};
struct Tuple {
  std::vector<State> items;
};

// One node of the tree. The root of a checkpoint is a mapping.
//
//   State state;
//   state["model"]["weight"] = Tensor::View(DType::kFloat32, {4, 8}, weights);
//   state["step"] = 100;
//   state["rng"] = PerRank(Bytes{rng_state});
class State {
 public:
  using Variant = std::variant<None, bool, int64_t, BigInteger, double, std::string, Bytes, Blob,
                               Tensor, Mapping, List, Tuple>;

  State() = default;
  template <typename T>
  requires(!std::is_arithmetic_v<T> && !std::same_as<T, State> && std::convertible_to<T, Variant>)
      State(T value)
      : value_(std::move(value)) {}
  template <std::floating_point Real>
  State(Real number) : value_(static_cast<double>(number)) {}
  // An unsigned number that is too large for int64_t becomes a BigInteger.
  template <std::integral Integer>
  State(Integer number) {
    if constexpr (std::same_as<Integer, bool>) {
      value_ = number;
    } else if constexpr (std::is_unsigned_v<Integer>) {
      SetUnsigned(number);
    } else {
      value_ = static_cast<int64_t>(number);
    }
  }

  // T must be one of Variant's types. `as` throws std::bad_variant_access if the node holds a
  // different type.
  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(value_);
  }
  template <typename T>
  T& as() {
    return std::get<T>(value_);
  }
  template <typename T>
  const T& as() const {
    return std::get<T>(value_);
  }
  Variant& variant() { return value_; }
  const Variant& variant() const { return value_; }

  // Returns the child of this mapping under `key`, after adding None there if the key is new. If
  // this node is None, it first becomes an empty mapping.
  State& operator[](const Key& key);
  // Returns the child under `key`, or null if this node is not a mapping or has no such key.
  const State* Find(const Key& key) const;

  // A per-rank node and everything below it is saved separately for each rank, and each rank loads
  // its own copy.
  bool per_rank() const { return per_rank_; }
  void set_per_rank(bool per_rank) { per_rank_ = per_rank; }

  // The program's own name for the node's type, such as "collections.Counter", in UTF-8. Shardkeep
  // stores the tag and gives it back, but does not interpret it.
  const std::string& tag() const { return tag_; }
  void set_tag(std::string tag) { tag_ = std::move(tag); }

 private:
  void SetUnsigned(uint64_t number);

  Variant value_;
  std::string tag_;
  bool per_rank_ = false;
};

// Returns `state` marked as per-rank.
State PerRank(State state);

}  // namespace shardkeep

#endif  // SHARDKEEP_STATE_H_
