// Binds SavedTree, in which Python looks up what a checkpoint holds.
#include "client/load/saved_tree.h"

#include <nanobind/stl/shared_ptr.h>

#include "client/python/native/call.h"

namespace shardkeep::python {
namespace {

using Id = SavedTree::Id;

// Returns the answer or raises its error. A lookup keeps the GIL unless it must fetch from the
// coordinator, because most lookups take less time than releasing the GIL would.
template <typename Answer>
Answer Answered(absl::StatusOr<Answer> answer) {
  if (answer.ok()) return *std::move(answer);
  return Call().Run([&] { return std::move(answer); });
}

// Returns a value of Kind in shardkeep/_restore/saved_tree.py.
int KindOf(const SavedTree::Node& node) {
  if (node.leaf == nullptr) return static_cast<int>(node.container);
  if (node.leaf->kind == Entry::Kind::kEmptyMapping) return 0;
  return node.leaf->kind == Entry::Kind::kTensor ? 3 : 4;
}

nb::tuple NodeFields(const SavedTree& tree, Id id) {
  const SavedTree::Node& node = tree.node(id);
  static const auto* const no_leaf = new Entry;
  const Entry& leaf = node.leaf != nullptr ? *node.leaf : *no_leaf;
  const absl::string_view dtype = DTypeName(leaf.dtype);
  return nb::make_tuple(node.parent, FromKey(node.key), KindOf(node),
                        node.leaf != nullptr ? leaf.tag : node.container_tag, node.per_rank,
                        node.own, leaf.name, nb::str(dtype.data(), dtype.size()),
                        FromDims(leaf.shape), leaf.layout);
}

Metadata FromDcpEntries(nb::handle entries) {
  Metadata metadata;
  for (const nb::handle given : entries) {
    Entry& entry = metadata.entries.emplace_back();
    entry.name = nb::cast<std::string>(given[0]);
    for (const nb::handle key : given[1]) {
      // Only a list's keys are integers.
      const bool is_list = nb::isinstance<nb::int_>(key);
      entry.path.push_back(
          {ToKey(key), is_list ? PathStep::Container::kList : PathStep::Container::kMapping});
    }
    if (given[2].is_none()) {
      entry.kind = Entry::Kind::kValue;
    } else {
      const auto name = nb::cast<std::string>(given[2]);
      const std::optional<DType> dtype = DTypeFromName(name);
      if (!dtype) throw std::invalid_argument("the dtype " + name + " is unknown");
      entry.dtype = *dtype;
    }
    entry.shape = ToDims(given[3]);
    entry.holders = metadata.holders.size();
    std::vector<RankRange>& ranges = metadata.holders.emplace_back();
    for (const nb::handle range : given[4]) {
      ranges.push_back({nb::cast<int>(range[0]), nb::cast<int>(range[1])});
    }
  }
  return metadata;
}

}  // namespace

void BindSavedTree(nb::module_& module) {
  nb::class_<SavedTree>(module, "SavedTree")
      .def_static("of_dcp", [](nb::handle entries,
                               int rank) { return SavedTree(FromDcpEntries(entries), rank); })
      .def_prop_ro("id", [](const SavedTree& self) { return self.info().id; })
      .def_prop_ro("world_size", [](const SavedTree& self) { return self.info().world_size; })
      .def("fields", &NodeFields)
      .def("child", [](SavedTree& self, Id id,
                       nb::handle key) { return Answered(self.Child(id, ToKey(key))); })
      .def("children", [](SavedTree& self, Id id) { return Answered(self.Children(id)); })
      .def("has_children", [](SavedTree& self, Id id) { return Answered(self.HasChildren(id)); })
      .def("own_children",
           [](SavedTree& self, Id id) {
             nb::list children;
             for (const Id child : Answered(self.OwnChildren(id))) {
               const SavedTree::Node& node = self.node(child);
               children.append(nb::make_tuple(FromKey(node.key), child, KindOf(node)));
             }
             return children;
           })
      .def("under",
           [](SavedTree& self, nb::handle name) { return Answered(self.Under(ToName(name))); })
      .def("match_dotted", [](SavedTree& self,
                              nb::handle name) { return Answered(self.MatchDotted(ToName(name))); })
      .def("in_order",
           [](const SavedTree& self, std::vector<Id> ids) {
             self.Sort(ids);
             return ids;
           })
      .def("is_large", [](SavedTree& self, Id id) { return Answered(self.IsLarge(id)); })
      .def("is_shared", [](SavedTree& self, Id id) { return Answered(self.IsShared(id)); });
}

}  // namespace shardkeep::python
