set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# The hot loops are in memcpy and ISA-L, so -O3 would only slow the build.
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

find_program(SHARDKEEP_CCACHE ccache)
if(SHARDKEEP_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With a base folder, checkouts in different places share one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${SHARDKEEP_CCACHE})
endif()

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition
                    $<$<COMPILE_LANGUAGE:CXX>:-fvisibility-inlines-hidden>
                    $<$<CXX_COMPILER_ID:Clang>:-Wthread-safety>)
# GCC 12 reports overflows in std::string and InlinedVector that cannot happen.
add_compile_options(
  "$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-maybe-uninitialized;-Wno-array-bounds>"
  "$<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overflow;-Wno-stringop-overread>")
add_link_options(LINKER:--as-needed)

# Parsing the headers of protobuf, gRPC and Abseil is most of a file's cost, for the compiler and
# for clang-tidy alike. Compiling files in batches pays it once for each batch.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile sources in batches")
# Whole targets are quickest for a build from nothing, and small batches for one after an edit.
option(SHARDKEEP_WHOLE_TARGETS "Compile each target as one batch" $ENV{SHARDKEEP_WHOLE_TARGETS})
if(SHARDKEEP_WHOLE_TARGETS)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
  # With 2 GiB of heap, GCC need not collect garbage, which takes a tenth of its time.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=2097152>)
else()
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 8)
endif()

set(SHARDKEEP_SANITIZER "" CACHE STRING
    "address (with undefined behaviour and libFuzzer) or thread. Needs Clang")
if(SHARDKEEP_SANITIZER STREQUAL address)
  # Checks as calls take a third less time to compile.
  set(sanitize -fsanitize=address,undefined -fno-sanitize=function -fno-sanitize-recover=all
               -fsanitize-address-outline-instrumentation)
elseif(SHARDKEEP_SANITIZER)
  set(sanitize -fsanitize=${SHARDKEEP_SANITIZER})
endif()
if(sanitize)
  # Not protoc's code, which would take as long to instrument as all of ours.
  add_compile_options("$<$<NOT:$<BOOL:$<TARGET_PROPERTY:GENERATED_CODE>>>:${sanitize}>")
  add_link_options(${sanitize} -fuse-ld=lld -Qunused-arguments)
endif()
