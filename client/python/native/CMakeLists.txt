find_package(Python 3.10 REQUIRED
             COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE
  call.cc client.cc coordinator.cc doctor.cc entry.cc load.cc module.cc parts.cc resume.cc rules.cc
  runs.cc saved_tree.cc storage.cc tier.cc tree.cc ../../version.cc)
target_link_libraries(_native PRIVATE shardkeep_client)
# The process may hold other copies of protobuf and Abseil, such as PyTorch's and grpcio's.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)

install(TARGETS _native DESTINATION shardkeep COMPONENT wheel)
install(TARGETS shardkeepd shardkeep_cli DESTINATION _shardkeep_programs COMPONENT wheel)
