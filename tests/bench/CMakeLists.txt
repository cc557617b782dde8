add_executable(simulated_ranks simulated_ranks.cc simulated_state.cc swarm.cc)
target_link_libraries(simulated_ranks
  PRIVATE shardkeep_client shardkeep_service CLI11::CLI11 nlohmann_json::nlohmann_json)

add_executable(floor_server floor_server.cc)
target_link_libraries(floor_server PRIVATE shardkeep_service absl::synchronization)
