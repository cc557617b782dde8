file(GLOB page_files CONFIGURE_DEPENDS http/page/*)
add_custom_command(
  OUTPUT page_files.cc
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/http/page -DOUTPUT=page_files.cc
          -P ${CMAKE_CURRENT_SOURCE_DIR}/http/embed.cmake
  DEPENDS http/embed.cmake ${page_files})

add_library(shardkeep_server STATIC
  access.cc
  base/executor.cc
  base/log.cc
  catalog/catalog.cc
  catalog/run_index.cc
  daemon.cc
  http/http_server.cc
  page_files.cc
  rendezvous/arrival.cc
  rendezvous/attempt.cc
  rendezvous/attempt_describe.cc
  rendezvous/attempt_progress.cc
  rendezvous/collective_work.cc
  rendezvous/commit_work.cc
  rendezvous/coordinator.cc
  rendezvous/failure_text.cc
  rendezvous/flush_work.cc
  rendezvous/load_work.cc
  rendezvous/memory_quota.cc
  rendezvous/plan_intake.cc
  rendezvous/roster.cc
  rendezvous/save_draft.cc
  rendezvous/save_work.cc
  rendezvous/schedule.cc
  rendezvous/tier_work.cc
  rendezvous/timeline.cc
  rpc/health_service.cc
  rpc/operator_service.cc
  rpc/rpc_server.cc
  status/history.cc
  status/metrics.cc
  status/operations.cc
  status/overview.cc)
set_source_files_properties(page_files.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(shardkeep_server
  PUBLIC shardkeep_common
  PRIVATE shardkeep_health shardkeep_service PkgConfig::openssl PkgConfig::rocksdb PkgConfig::serving ${SHARDKEEP_GRPC_REFLECTION}
          nlohmann_json::nlohmann_json spdlog::spdlog)

add_executable(shardkeepd main.cc)
target_link_libraries(shardkeepd PRIVATE shardkeep_server CLI11::CLI11)
# Each waiting call is many small allocations: with glibc's allocator, a large job's coordination
# takes a tenth longer. A sanitizer brings its own.
if(NOT SHARDKEEP_SANITIZER)
  target_link_libraries(shardkeepd PRIVATE PkgConfig::tcmalloc)
endif()
