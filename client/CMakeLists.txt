add_library(shardkeep_client STATIC
  client.cc
  collectives.cc
  coordinator/connect.cc
  coordinator/hosts.cc
  coordinator/local_rendezvous.cc
  coordinator/private_coordinator.cc
  coordinator/program.cc
  copy.cc
  device/copy_rates.cc
  device/cuda_device.cc
  device/cuda_driver.cc
  device/cuda_queue.cc
  device/cuda_self_test.cc
  device/host_buffer.cc
  device/host_copy.cc
  device/queue_set.cc
  device/view.cc
  environment.cc
  inspect/compare.cc
  inspect/compare_numbers.cc
  inspect/compare_values.cc
  inspect/content_reader.cc
  inspect/decode_numbers.cc
  inspect/describe.cc
  inspect/metadata.cc
  inspect/selection.cc
  inspect/verify.cc
  inspect/verify_files.cc
  io/box_reader.cc
  io/file_copier.cc
  io/file_image.cc
  io/lane.cc
  io/pipeline.cc
  io/shard_writer.cc
  io/snapshot.cc
  load/allocate_target.cc
  load/average.cc
  load/export.cc
  load/export_names.cc
  load/load_executor.cc
  load/load_latest.cc
  load/local_load.cc
  load/optimizer.cc
  load/rank_load.cc
  load/resume.cc
  load/saved_tree.cc
  load/value_reader.cc
  load/window_target.cc
  microbatch/chunk_plan.cc
  microbatch/chunks.cc
  microbatch/pieces.cc
  peer/connection.cc
  peer/shared_reads.cc
  peer/stripe_cache.cc
  peer/tcp_network.cc
  peer/transport.cc
  protocol/call_scope.cc
  protocol/exchange.cc
  protocol/exchange_driver.cc
  protocol/exchange_runner.cc
  protocol/link.cc
  protocol/task.cc
  rank.cc
  retention.cc
  save/file_reuse.cc
  save/replica_hasher.cc
  save/save_executor.cc
  save/shards_folder.cc
  schedule/preemption.cc
  schedule/save_scheduler.cc
  side_files.cc
  state/flat_state.cc
  state/mesh.cc
  state/shard_view.cc
  state/state.cc
  state/tensor.cc
  state/value_codec.cc
  tier/checked_copy.cc
  tier/copy_reads.cc
  tier/generations.cc
  tier/memory_tier.cc
  tier/node_folder.cc
  tier/node_layout.cc
  tier/peer_copies.cc
  tier/saver.cc
  tier/saver_lead.cc
  tier/tier_flush.cc
  tier/tier_resume.cc
  tier/tier_runner.cc)
target_include_directories(shardkeep_client PUBLIC include)
target_link_libraries(shardkeep_client
  PUBLIC shardkeep_common
  PRIVATE shardkeep_service nlohmann_json::nlohmann_json PkgConfig::openssl ${CMAKE_DL_LIBS})

# What users link: the same code, with gRPC and protobuf as private dependencies.
add_library(shardkeep SHARED version.cc)
add_library(Shardkeep::shardkeep ALIAS shardkeep)
target_include_directories(shardkeep PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/common/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(shardkeep PUBLIC cxx_std_20)
target_link_libraries(shardkeep
  PUBLIC ${SHARDKEEP_PUBLIC_ABSL} Threads::Threads
  PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,shardkeep_client>)
target_link_options(shardkeep PRIVATE LINKER:--no-undefined)
set_target_properties(shardkeep PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

add_subdirectory(cli)
if(SKBUILD)
  add_subdirectory(python/native)
endif()
