find_package(Threads REQUIRED)
find_package(absl REQUIRED)
find_package(Protobuf REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(spdlog REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(rocksdb REQUIRED IMPORTED_TARGET rocksdb)
pkg_check_modules(codecs REQUIRED IMPORTED_TARGET libisal libxxhash libzstd)
pkg_check_modules(tcmalloc REQUIRED IMPORTED_TARGET libtcmalloc_minimal)
pkg_check_modules(openssl REQUIRED IMPORTED_TARGET openssl)
pkg_check_modules(serving REQUIRED IMPORTED_TARGET cpp-httplib prometheus-cpp-core)
pkg_check_modules(xml REQUIRED IMPORTED_TARGET pugixml)

# pkg-config takes 17 seconds to walk gRPC's dependencies on Abseil, so these are found directly.
find_path(SHARDKEEP_GRPC_INCLUDE grpcpp/grpcpp.h REQUIRED)
add_library(grpc_libraries INTERFACE IMPORTED)
target_include_directories(grpc_libraries INTERFACE ${SHARDKEEP_GRPC_INCLUDE})
foreach(name grpc++ grpc gpr)
  find_library(SHARDKEEP_LIBRARY_${name} ${name} REQUIRED)
  target_link_libraries(grpc_libraries INTERFACE ${SHARDKEEP_LIBRARY_${name}})
endforeach()
target_link_libraries(grpc_libraries
  INTERFACE absl::cord absl::statusor absl::strings absl::synchronization)
find_library(SHARDKEEP_GRPC_REFLECTION grpc++_reflection REQUIRED)
find_path(SHARDKEEP_GRPC_PROTOS grpc/health/v1/health.proto PATHS /usr/share/grpc-proto REQUIRED)
find_program(SHARDKEEP_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)

# RocksDB's pkg-config file asks for an older C++ standard.
set_target_properties(PkgConfig::rocksdb PROPERTIES INTERFACE_COMPILE_OPTIONS "")

# What the public headers use.
set(SHARDKEEP_PUBLIC_ABSL
    absl::inlined_vector absl::status absl::statusor absl::strings absl::time)
