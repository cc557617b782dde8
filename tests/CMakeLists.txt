find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(bench)

# Tests spend their time in the libraries, and are built far more often than they are slow.
add_compile_options($<$<CONFIG:Release>:-O1>)

add_library(test_support STATIC
  store/back_end.cc
  store/memory_bucket.cc
  store/object_back_ends.cc
  support/arrays.cc
  support/cluster.cc
  support/faulty_file_system.cc
  support/files.cc
  support/fixtures.cc
  support/main.cc
  support/memory_file_system.cc
  support/sample_state.cc)
# On its own, so that a program can bring another main.
set_source_files_properties(support/main.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# The one file that differs from checkout to checkout, and so misses the compiler's cache.
set_source_files_properties(support/fixtures.cc PROPERTIES
  COMPILE_DEFINITIONS SHARDKEEP_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_link_libraries(test_support PUBLIC shardkeep_client shardkeep_server GTest::gmock)
add_library(thread_sanitizer OBJECT EXCLUDE_FROM_ALL support/thread_sanitizer.cc)
if(SHARDKEEP_SANITIZER STREQUAL thread)
  target_link_libraries(test_support INTERFACE $<TARGET_OBJECTS:thread_sanitizer> ${CMAKE_DL_LIBS})
  target_link_libraries(shardkeepd PRIVATE thread_sanitizer ${CMAKE_DL_LIBS})
elseif(SHARDKEEP_SANITIZER STREQUAL address)
  add_subdirectory(fuzz)
endif()

# CI runs these tests under the sanitizers too.
set(concurrent_tests
  client/collectives_test.cc
  client/control_test.cc
  client/lifecycle_test.cc
  client/live_run_test.cc
  client/load_test.cc
  client/memory_tier_test.cc
  client/private_coordinator_test.cc
  client/read_once_test.cc
  client/replicas_test.cc
  client/save_scheduler_test.cc
  client/save_test.cc
  faults/coordinator_faults_test.cc
  faults/storage_faults_test.cc)

add_executable(shardkeep_test
  ${concurrent_tests}
  client/compare_test.cc
  client/divergence_test.cc
  client/export_test.cc
  client/host_copy_test.cc
  client/large_test.cc
  client/microbatch_test.cc
  client/optimizer_test.cc
  client/reshard_test.cc
  client/resume_test.cc
  client/saved_tree_test.cc
  client/side_files_test.cc
  client/state_test.cc
  common/format_test.cc
  common/geometry_test.cc
  common/non_finite_test.cc
  common/order_test.cc
  common/path_test.cc
  common/planner_test.cc
  common/retention_test.cc
  common/sync_test.cc
  common/units_test.cc
  faults/damage_test.cc
  faults/fixtures_test.cc
  faults/limits_test.cc
  server/catalog_test.cc
  server/rendezvous_test.cc
  server/rig.cc
  server/schedule_test.cc
  server/status_test.cc
  store/conformance_test.cc)
target_link_libraries(shardkeep_test PRIVATE test_support)
# The tests of the private coordinator run this program.
add_dependencies(shardkeep_test shardkeepd)
gtest_discover_tests(shardkeep_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

if(SHARDKEEP_SANITIZER)
  add_executable(concurrent_test ${concurrent_tests})
  target_link_libraries(concurrent_test PRIVATE test_support)
  add_dependencies(concurrent_test shardkeepd)
  # clang-tidy sees these files as a part of shardkeep_test.
  set_target_properties(concurrent_test PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()

add_executable(simulation_test
  simulation/every_step_test.cc
  simulation/fiber.cc
  simulation/ledger.cc
  simulation/processes.cc
  simulation/schedules_test.cc
  simulation/tier_ledger.cc
  simulation/tier_rank.cc
  simulation/tier_test.cc
  simulation/world.cc)
target_link_libraries(simulation_test PRIVATE test_support)
target_link_options(simulation_test PRIVATE LINKER:--wrap=getentropy)
gtest_discover_tests(simulation_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

add_executable(scripted_rank e2e/scripted_rank.cc)
target_link_libraries(scripted_rank PRIVATE test_support)
add_executable(crowd e2e/crowd.cc bench/swarm.cc)
target_link_libraries(crowd PRIVATE test_support shardkeep_service)

add_library(odd_file_system SHARED support/odd_file_system.cc)
target_link_libraries(odd_file_system PRIVATE ${CMAKE_DL_LIBS})
add_library(nss_shardkeep SHARED support/nss_module.cc)
set_target_properties(nss_shardkeep PROPERTIES SOVERSION 2)

add_library(fake_cuda SHARED gpu/fake_cuda.cc)
target_include_directories(fake_cuda PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(fake_cuda PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake-cuda)

add_executable(cuda_test gpu/cuda_test.cc gpu/defects_test.cc gpu/trainer.cc)
target_link_libraries(cuda_test PRIVATE test_support ${CMAKE_DL_LIBS})
# All in one process, as tests/gpu/run has them.
add_test(NAME cuda_test COMMAND cuda_test)
set_tests_properties(cuda_test
  PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/fake-cuda)

find_path(SHARDKEEP_CUDA_INCLUDE cuda.h PATHS /usr/local/cuda/include)
if(SHARDKEEP_CUDA_INCLUDE)
  add_executable(cuda_abi_test client/cuda_abi_test.cc)
  target_include_directories(cuda_abi_test SYSTEM PRIVATE ${SHARDKEEP_CUDA_INCLUDE})
  target_link_libraries(cuda_abi_test PRIVATE test_support)
  gtest_discover_tests(cuda_abi_test DISCOVERY_MODE PRE_TEST)
endif()

# Few processes, since each takes seconds to import PyTorch. The longest start first.
# PyTorch gets one thread, as under torchrun, because its idle threads spin.
foreach(group frameworks/test_ python/test_[a-m] python/test_[n-z] objects/test_
              faults/test_ e2e/test_ deploy/test_)
  file(GLOB files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${group}*.py)
  add_test(NAME ${group}* COMMAND ${PROJECT_SOURCE_DIR}/.venv/bin/pytest -q ${files}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${group}* PROPERTIES
    ENVIRONMENT "SHARDKEEP_BUILD=${PROJECT_BINARY_DIR};OMP_NUM_THREADS=1" COST 100 TIMEOUT 900)
endforeach()
