// Defines the extension module shardkeep._native.
#include "client/python/native/call.h"

NB_MODULE(_native, module) {  // NOLINT
  // Clients live until the interpreter ends.
  nanobind::set_leak_warnings(false);
  shardkeep::python::Call::FindMainThread();
  module.attr("VERSION") = shardkeep::Version();
  shardkeep::python::BindTree(module);
  shardkeep::python::BindTier(module);
  shardkeep::python::BindClient(module);
  shardkeep::python::BindCoordinator(module);
  shardkeep::python::BindEntry(module);
  shardkeep::python::BindSavedTree(module);
  shardkeep::python::BindLoad(module);
  shardkeep::python::BindRules(module);
  shardkeep::python::BindResume(module);
  shardkeep::python::BindRuns(module);
  shardkeep::python::BindStorage(module);
  shardkeep::python::BindParts(module);
  shardkeep::python::BindDoctor(module);
}
