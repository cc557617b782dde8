add_library(shardkeep_server STATIC
  base/executor.cc
  base/log.cc
  catalog/catalog.cc
  daemon.cc
  folders/checkpoint_folder.cc
  folders/rooted_storage.cc
  rendezvous/arrival.cc
  rendezvous/attempt.cc
  rendezvous/collective_work.cc
  rendezvous/coordinator.cc
  rendezvous/load_work.cc
  rendezvous/plan_intake.cc
  rendezvous/roster.cc
  rendezvous/save_work.cc
  rendezvous/verdict.cc
  rpc/rpc_server.cc)
target_link_libraries(shardkeep_server
  PUBLIC shardkeep_common
  PRIVATE shardkeep_service PkgConfig::rocksdb spdlog::spdlog)

add_executable(shardkeepd main.cc)
target_link_libraries(shardkeepd PRIVATE shardkeep_server CLI11::CLI11)
