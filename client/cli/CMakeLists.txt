add_executable(shardkeep_cli export.cc ls.cc main.cc output.cc show.cc verify.cc)
set_target_properties(shardkeep_cli PROPERTIES OUTPUT_NAME shardkeep)
target_link_libraries(shardkeep_cli
  PRIVATE shardkeep_client CLI11::CLI11 nlohmann_json::nlohmann_json)
