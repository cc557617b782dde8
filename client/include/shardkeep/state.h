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

// An integer of any size: two's complement, least significant byte first.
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

// Keeps its entries in the order of their insertion. References to them stay valid until erased.
class Mapping {
 public:
  using Entry = std::pair<const Key, State>;

  Mapping();
  Mapping(std::initializer_list<Entry> entries);
  Mapping(const Mapping& other);
  Mapping(Mapping&& other) noexcept;
  Mapping& operator=(Mapping other) noexcept;
  ~Mapping();

  // Adds None under a key that is new.
  State& operator[](const Key& key);
  // Null if there is no such key.
  State* Find(const Key& key);
  const State* Find(const Key& key) const;
  // False if there was no such key.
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
  // An unsigned number past int64_t's range becomes a BigInteger.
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

  // T is one of Variant's types. `as` throws std::bad_variant_access if the node holds another.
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

  // The child of a mapping, added as None if need be. Turns None into a mapping first.
  State& operator[](const Key& key);
  // Null unless this is a mapping with that key.
  const State* Find(const Key& key) const;

  // A per-rank node, with all below it, is saved for each rank, and each loads its own.
  bool per_rank() const { return per_rank_; }
  void set_per_rank(bool per_rank) { per_rank_ = per_rank; }

  // The program's own name for the node's type, such as "collections.Counter". UTF-8. It is stored
  // and given back, and means nothing to Shardkeep.
  const std::string& tag() const { return tag_; }
  void set_tag(std::string tag) { tag_ = std::move(tag); }

 private:
  void SetUnsigned(uint64_t number);

  Variant value_;
  std::string tag_;
  bool per_rank_ = false;
};

// `state`, marked per-rank.
State PerRank(State state);

}  // namespace shardkeep

#endif  // SHARDKEEP_STATE_H_
