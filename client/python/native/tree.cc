// Converts between Python's objects and the library's: trees, keys, shapes and names.
#include "client/python/native/bindings.h"

namespace shardkeep::python {
namespace {

using namespace nb::literals;  // NOLINT

struct Marked {
  nb::object value;
  std::string tag;
  bool per_rank;
};

std::vector<State> ToItems(nb::handle sequence) {
  std::vector<State> items;
  items.reserve(nb::len(sequence));
  for (const nb::handle item : sequence) items.push_back(ToState(item));
  return items;
}

nb::list FromItems(const std::vector<State>& items) {
  nb::list list;
  for (const State& item : items) list.append(FromState(item));
  return list;
}

State ToInteger(nb::handle number) {
  if (int64_t small = 0; nb::try_cast(number, small)) return small;
  const size_t size = nb::cast<size_t>(number.attr("bit_length")()) / 8 + 1;
  return BigInteger{
      ToString(nb::bytes(number.attr("to_bytes")(size, "little", "signed"_a = true)))};
}

struct FromVariant {
  nb::object operator()(None) const { return nb::none(); }
  nb::object operator()(const Bytes& bytes) const { return ToBytes(bytes.data); }
  nb::object operator()(const List& list) const { return FromItems(list.items); }
  nb::object operator()(const Tuple& tuple) const { return nb::tuple(FromItems(tuple.items)); }
  nb::object operator()(const BigInteger& number) const {
    return nb::int_(0).attr("from_bytes")(ToBytes(number.bytes), "little", "signed"_a = true);
  }
  nb::object operator()(const Mapping& mapping) const {
    nb::dict dict;
    for (const auto& [key, child] : mapping) dict[FromKey(key)] = FromState(child);
    return dict;
  }
  nb::object operator()(const auto& other) const { return nb::cast(other); }
};

// Each shard is (offsets, sizes, strides, address, stream). The stream is None for host memory.
void MakeTensor(Tensor* tensor, const std::string& dtype, nb::handle shape, nb::handle shards,
                bool steady) {
  const std::optional<DType> known = DTypeFromName(dtype);
  if (!known) throw std::invalid_argument("the dtype " + dtype + " is unknown");
  Tensor made{*known, ToDims(shape), {}, steady};
  for (const nb::handle shard : shards) {
    const bool on_gpu = !shard[4].is_none();
    made.shards.push_back({{ToDims(shard[0]), ToDims(shard[1])},
                           PyLong_AsVoidPtr(shard[3].ptr()),
                           ToDims(shard[2]),
                           on_gpu ? Memory::kCuda : Memory::kHost,
                           on_gpu ? PyLong_AsVoidPtr(shard[4].ptr()) : nullptr});
  }
  new (tensor) Tensor(std::move(made));
}

}  // namespace

Key ToKey(nb::handle key) {
  if (nb::isinstance<nb::str>(key)) return nb::cast<std::string>(key);
  return nb::cast<int64_t>(key);
}

nb::object FromKey(const Key& key) {
  const auto* name = std::get_if<std::string>(&key);
  return name != nullptr ? nb::cast(*name) : nb::cast(std::get<int64_t>(key));
}

Dims ToDims(nb::handle numbers) {
  Dims dims;
  for (const nb::handle number : numbers) dims.push_back(nb::cast<int64_t>(number));
  return dims;
}

nb::object FromDims(const Dims& dims) {
  return nb::tuple(nb::cast(std::vector<int64_t>(dims.begin(), dims.end())));
}

std::string ToName(nb::handle text) {
  PyObject* encoded = PyUnicode_AsEncodedString(text.ptr(), "utf-8", "backslashreplace");
  if (encoded == nullptr) throw nb::python_error();
  return ToString(nb::steal<nb::bytes>(encoded));
}

std::vector<std::string> ToNames(nb::handle texts) {
  std::vector<std::string> names;
  for (const nb::handle text : texts) names.push_back(ToName(text));
  return names;
}

nb::list ToBytesList(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(ToBytes(text));
  return list;
}

State ToState(nb::handle tree) {
  if (nb::isinstance<Tensor>(tree)) return nb::cast<const Tensor&>(tree);
  if (tree.is_none()) return None();
  if (nb::isinstance<nb::bool_>(tree)) return nb::cast<bool>(tree);
  if (nb::isinstance<nb::int_>(tree)) return ToInteger(tree);
  if (nb::isinstance<nb::float_>(tree)) return nb::cast<double>(tree);
  if (nb::isinstance<nb::str>(tree)) return nb::cast<std::string>(tree);
  if (nb::isinstance<nb::bytes>(tree)) return Bytes{ToString(nb::borrow<nb::bytes>(tree))};
  if (nb::isinstance<nb::list>(tree)) return List{ToItems(tree)};
  if (nb::isinstance<nb::tuple>(tree)) return Tuple{ToItems(tree)};
  if (nb::isinstance<Blob>(tree)) return nb::cast<const Blob&>(tree);
  if (nb::isinstance<nb::dict>(tree)) {
    Mapping mapping;
    for (const auto [key, child] : nb::borrow<nb::dict>(tree)) mapping[ToKey(key)] = ToState(child);
    return mapping;
  }
  const auto& marked = nb::cast<const Marked&>(tree);
  State state = ToState(marked.value);
  if (!marked.tag.empty()) state.set_tag(marked.tag);
  if (marked.per_rank) state.set_per_rank(true);
  return state;
}

nb::object FromState(const State& value) {
  nb::object bare = std::visit(FromVariant(), value.variant());
  return value.tag().empty() ? bare : nb::cast(Marked{bare, value.tag(), false});
}

void BindTree(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def("__init__", &MakeTensor, "dtype"_a, "shape"_a, "shards"_a, "steady"_a = false);
  nb::class_<Blob>(module, "Blob")
      .def("__init__", [](Blob* blob, const nb::bytes& data) { new (blob) Blob{ToString(data)}; })
      .def_prop_ro("data", [](const Blob& blob) { return ToBytes(blob.data); });
  nb::class_<Marked>(module, "Marked")
      .def(nb::init<nb::object, std::string, bool>(), "value"_a.none(), "tag"_a = "",
           "per_rank"_a = false)
      .def_ro("value", &Marked::value)
      .def_ro("tag", &Marked::tag);
}

}  // namespace shardkeep::python
