add_executable(quickstart quickstart.cc)
target_link_libraries(quickstart PRIVATE Shardkeep::shardkeep)

add_executable(demo_rank demo_rank.cc demo_source.cc)
target_link_libraries(demo_rank PRIVATE Shardkeep::shardkeep absl::str_format nlohmann_json::nlohmann_json)
