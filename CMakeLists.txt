cmake_minimum_required(VERSION 3.25)
project(Shardkeep VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Checkpoints for distributed training")

option(SHARDKEEP_BUILD_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/AwsRuntime.cmake)

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(server)
add_subdirectory(client)
include(cmake/Install.cmake)

if(SHARDKEEP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(client/examples)
  add_subdirectory(tests)
endif()
