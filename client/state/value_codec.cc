#include "client/state/value_codec.h"

#include <algorithm>

#include "common/base/limits.h"
#include "common/base/status.h"
#include "shardkeep/v1/value.pb.h"

namespace shardkeep {
namespace {

absl::Status Encode(const State& state, size_t depth, v1::Value& out) {
  SK_RETURN_IF_ERROR(CheckLimit(depth, kMaxNesting, "levels of nesting"));
  out.set_tag(state.tag());
  if (state.is<None>()) out.set_none(true);
  if (state.is<bool>()) out.set_boolean(state.as<bool>());
  if (state.is<int64_t>()) out.set_integer(state.as<int64_t>());
  if (state.is<BigInteger>()) out.set_big_integer(state.as<BigInteger>().bytes);
  if (state.is<double>()) out.set_real(state.as<double>());
  if (state.is<std::string>()) out.set_text(state.as<std::string>());
  if (state.is<Bytes>()) out.set_data(state.as<Bytes>().data);
  if (state.is<Blob>()) out.set_blob(state.as<Blob>().data);
  if (state.is<Mapping>()) {
    out.set_container(v1::Value::CONTAINER_MAPPING);
    for (const auto& [key, child] : state.as<Mapping>()) {
      if (const auto* name = std::get_if<std::string>(&key)) {
        out.add_keys()->set_text(*name);
      } else {
        out.add_keys()->set_integer(std::get<int64_t>(key));
      }
      SK_RETURN_IF_ERROR(Encode(child, depth + 1, *out.add_items()));
    }
  } else if (const std::vector<State>* items = ItemsOf(state)) {
    out.set_container(state.is<List>() ? v1::Value::CONTAINER_LIST : v1::Value::CONTAINER_TUPLE);
    for (const State& item : *items) SK_RETURN_IF_ERROR(Encode(item, depth + 1, *out.add_items()));
  }
  SK_CHECK(out.kind_case() != v1::Value::KIND_NOT_SET);
  return absl::OkStatus();
}

absl::Status Malformed() { return Damaged("a stored value is malformed"); }

absl::StatusOr<State> Decode(v1::Value& value);

absl::StatusOr<State> DecodeContainer(v1::Value& value) {
  std::vector<State> items;
  for (v1::Value& item : *value.mutable_items()) {
    SK_ASSIGN_OR_RETURN(items.emplace_back(), Decode(item));
  }
  if (value.container() == v1::Value::CONTAINER_LIST) return State(List{std::move(items)});
  if (value.container() == v1::Value::CONTAINER_TUPLE) return State(Tuple{std::move(items)});
  if (value.container() != v1::Value::CONTAINER_MAPPING ||
      value.keys_size() != value.items_size()) {
    return Malformed();
  }
  Mapping mapping;
  for (int i = 0; i < value.keys_size(); ++i) {
    const v1::Value& key = value.keys(i);
    if (!key.has_text() && !key.has_integer()) return Malformed();
    mapping[key.has_text() ? Key(key.text()) : Key(key.integer())] = std::move(items[i]);
  }
  return State(std::move(mapping));
}

absl::StatusOr<State> DecodeUntagged(v1::Value& value) {
  switch (value.kind_case()) {
    case v1::Value::kNone:
      return State();
    case v1::Value::kBoolean:
      return State(value.boolean());
    case v1::Value::kInteger:
      return State(value.integer());
    case v1::Value::kBigInteger:
      return State(BigInteger{value.big_integer()});
    case v1::Value::kReal:
      return State(value.real());
    case v1::Value::kText:
      return State(std::move(*value.mutable_text()));
    case v1::Value::kData:
      return State(Bytes{std::move(*value.mutable_data())});
    case v1::Value::kBlob:
      return State(Blob{std::move(*value.mutable_blob())});
    case v1::Value::kContainer:
      return DecodeContainer(value);
    default:
      return Malformed();
  }
}

absl::StatusOr<State> Decode(v1::Value& value) {
  SK_ASSIGN_OR_RETURN(State state, DecodeUntagged(value));
  state.set_tag(value.tag());
  return state;
}

}  // namespace

absl::StatusOr<std::string> EncodeValue(const State& value) {
  v1::Value message;
  SK_RETURN_IF_ERROR(Encode(value, 0, message));
  SK_RETURN_IF_ERROR(CheckLimit(message.ByteSizeLong(), kMaxValueBytes, "bytes in one value"));
  return message.SerializeAsString();
}

absl::StatusOr<State> DecodeValue(absl::string_view bytes) {
  v1::Value message;
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return Malformed();
  return Decode(message);
}

const std::vector<State>* ItemsOf(const State& state) {
  if (state.is<List>()) return &state.as<List>().items;
  return state.is<Tuple>() ? &state.as<Tuple>().items : nullptr;
}

bool HasOwnLeaves(const State& state) {
  std::vector<const State*> stack = {&state};
  while (!stack.empty()) {
    const State* node = stack.back();
    stack.pop_back();
    if (node != &state && (node->is<Tensor>() || node->per_rank())) return true;
    if (node->is<Mapping>()) {
      for (const auto& [key, child] : node->as<Mapping>()) stack.push_back(&child);
    } else if (const std::vector<State>* items = ItemsOf(*node)) {
      for (const State& item : *items) stack.push_back(&item);
    }
  }
  return false;
}

}  // namespace shardkeep
