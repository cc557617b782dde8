// The parts of the module shardkeep._native. _native.pyi gives its interface.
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

// A client, and what to add to an error if its coordinator is gone.
struct Connection {
  Client client;
  std::string hint;
};

void BindTree(nb::module_& module);
void BindClient(nb::module_& module);
void BindEntry(nb::module_& module);
void BindLoad(nb::module_& module);
void BindSavedTree(nb::module_& module);
void BindRuns(nb::module_& module);
void BindParts(nb::module_& module);
void BindDoctor(nb::module_& module);

// A tree is made of None, bool, int, float, str, bytes, dict, list and tuple, with no subclasses,
// and of the module's Tensor, Blob and Marked. Both need the GIL.
State ToState(nb::handle tree);
nb::object FromState(const State& value);

Key ToKey(nb::handle key);
nb::object FromKey(const Key& key);
Dims ToDims(nb::handle numbers);
nb::object FromDims(const Dims& dims);

// Paths are bytes, which need not be UTF-8.
inline std::string ToString(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline nb::bytes ToBytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

nb::dict FromInfo(const CheckpointInfo& info);

}  // namespace shardkeep::python

#endif  // SHARDKEEP_CLIENT_PYTHON_NATIVE_BINDINGS_H_
