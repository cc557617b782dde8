// Declares the parts of the module shardkeep._native, and the conversions that they share.
// _native.pyi describes the module as Python sees it.
#ifndef SHARDKEEP_CLIENT_PYTHON_NATIVE_BINDINGS_H_
#define SHARDKEEP_CLIENT_PYTHON_NATIVE_BINDINGS_H_

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "shardkeep/shardkeep.h"

namespace shardkeep::python {

namespace nb = nanobind;

// Python knows this as _native.Client.
struct Connection {
  Client client;
  // This text is added to an error if the coordinator has given no answer.
  std::string hint;
};

void BindTree(nb::module_& module);
void BindClient(nb::module_& module);
void BindCoordinator(nb::module_& module);
void BindEntry(nb::module_& module);
void BindLoad(nb::module_& module);
void BindSavedTree(nb::module_& module);
void BindRules(nb::module_& module);
void BindResume(nb::module_& module);
void BindRuns(nb::module_& module);
void BindStorage(nb::module_& module);
void BindParts(nb::module_& module);
void BindTier(nb::module_& module);
void BindDoctor(nb::module_& module);

// All conversions below need the GIL.

// A tree is made of None, bool, int, float, str, bytes, dict, list and tuple, with no subclasses,
// and of the module's Tensor, Blob and Marked.
State ToState(nb::handle tree);
nb::object FromState(const State& value);

Key ToKey(nb::handle key);
nb::object FromKey(const Key& key);
Dims ToDims(nb::handle numbers);
nb::object FromDims(const Dims& dims);

// Returns a dotted name as UTF-8. A lone surrogate, which UTF-8 cannot hold, is escaped.
std::string ToName(nb::handle text);
std::vector<std::string> ToNames(nb::handle texts);

// Paths, and the messages that quote them, cross as bytes because they need not be UTF-8.
inline std::string ToString(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline nb::bytes ToBytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }
nb::list ToBytesList(const std::vector<std::string>& texts);

nb::dict FromInfo(const CheckpointInfo& info);

}  // namespace shardkeep::python

#endif  // SHARDKEEP_CLIENT_PYTHON_NATIVE_BINDINGS_H_
