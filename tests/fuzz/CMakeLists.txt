add_custom_command(
  OUTPUT script.pb.cc script.pb.h
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} -I ${PROJECT_SOURCE_DIR}/proto
          --cpp_out=. script.proto
  DEPENDS script.proto)
add_library(fuzz_script STATIC script.pb.cc)
target_include_directories(fuzz_script SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(fuzz_script PUBLIC shardkeep_proto)
set_target_properties(fuzz_script PROPERTIES UNITY_BUILD OFF GENERATED_CODE ON)

add_executable(fuzz main.cc plan_intake.cc readers.cc)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
target_link_libraries(fuzz PRIVATE fuzz_script test_support)

# What the fuzzer is guided by.
foreach(library shardkeep_common shardkeep_server shardkeep_client)
  target_compile_options(${library} PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)
endforeach()
target_compile_options(shardkeep_common PRIVATE -fsanitize-coverage=trace-cmp)
