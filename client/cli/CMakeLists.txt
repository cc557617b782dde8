add_executable(shardkeep_cli
  attempt_text.cc control.cc latest.cc lifecycle.cc output.cc remote.cc runs.cc status.cc
  copies.cc cp.cc diff.cc export.cc ls.cc main.cc score.cc show.cc verify.cc)
set_target_properties(shardkeep_cli PROPERTIES OUTPUT_NAME shardkeep)
target_link_libraries(shardkeep_cli
  PRIVATE shardkeep_client shardkeep_service CLI11::CLI11 nlohmann_json::nlohmann_json)
# The commands only parse flags and print. Their work is done in the library.
target_compile_options(shardkeep_cli PRIVATE $<$<CONFIG:Release>:-O1>)
