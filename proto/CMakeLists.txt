set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

set(names catalog coordinator manifest operator plan run tier value)
list(TRANSFORM names PREPEND shardkeep/v1/)
list(TRANSFORM names APPEND .proto OUTPUT_VARIABLE protos)
list(TRANSFORM names PREPEND ${generated}/)
list(TRANSFORM names APPEND .pb.cc OUTPUT_VARIABLE sources)
list(TRANSFORM names APPEND .pb.h OUTPUT_VARIABLE headers)
set(service ${generated}/shardkeep/v1/coordinator.grpc.pb)
set(operator ${generated}/shardkeep/v1/operator.grpc.pb)

add_custom_command(
  OUTPUT ${sources} ${headers}
  COMMAND protobuf::protoc --cpp_out=${generated} ${protos}
  DEPENDS ${protos}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
add_custom_command(
  OUTPUT ${service}.cc ${service}.h ${operator}.cc ${operator}.h
  COMMAND protobuf::protoc --plugin=protoc-gen-grpc=${SHARDKEEP_GRPC_PLUGIN}
          --grpc_out=${generated} shardkeep/v1/coordinator.proto shardkeep/v1/operator.proto
  DEPENDS ${protos}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

add_library(shardkeep_proto STATIC ${sources})
set_target_properties(shardkeep_proto PROPERTIES UNITY_BUILD OFF)  # protoc reuses its names.
target_include_directories(shardkeep_proto SYSTEM PUBLIC ${generated})
target_link_libraries(shardkeep_proto PUBLIC protobuf::libprotobuf)

add_library(shardkeep_service STATIC ${service}.cc ${operator}.cc)
target_link_libraries(shardkeep_service PUBLIC shardkeep_proto grpc_libraries)

set(health ${generated}/grpc/health/v1/health)
add_custom_command(
  OUTPUT ${health}.pb.cc ${health}.pb.h ${health}.grpc.pb.cc ${health}.grpc.pb.h
  COMMAND protobuf::protoc --plugin=protoc-gen-grpc=${SHARDKEEP_GRPC_PLUGIN}
          --cpp_out=${generated} --grpc_out=${generated} grpc/health/v1/health.proto
  WORKING_DIRECTORY ${SHARDKEEP_GRPC_PROTOS})
add_library(shardkeep_health STATIC ${health}.pb.cc ${health}.grpc.pb.cc)
target_link_libraries(shardkeep_health PUBLIC shardkeep_proto grpc_libraries)

set_target_properties(shardkeep_proto shardkeep_service shardkeep_health PROPERTIES GENERATED_CODE ON)
