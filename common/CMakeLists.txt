add_library(shardkeep_common STATIC
  base/address.cc
  base/pem.cc
  base/random_id.cc
  base/text.cc
  base/token.cc
  base/units.cc
  format/boxes.cc
  format/checkpoint.cc
  format/checksum.cc
  format/dtype.cc
  format/file_map.cc
  format/leaf.cc
  format/manifest_file.cc
  format/names.cc
  format/non_finite.cc
  format/packed.cc
  format/parsed_size.cc
  format/plain_safetensors.cc
  format/rank_ranges.cc
  format/safetensors.cc
  format/shard_file.cc
  format/step_in_name.cc
  format/weight_files.cc
  geometry/box.cc
  geometry/box_index.cc
  geometry/tiling.cc
  plan/binding.cc
  plan/dedup.cc
  plan/holding.cc
  plan/inputs.cc
  plan/key_mismatch.cc
  plan/load_planner.cc
  plan/local_plan.cc
  plan/matcher.cc
  plan/merged_tree.cc
  plan/save_planner.cc
  plan/tree_parts.cc
  protocol/json.cc
  protocol/messages.cc
  protocol/non_finite_report.cc
  protocol/operator_text.cc
  protocol/replicas.cc
  run/checkpoint_folder.cc
  run/checkpoint_removal.cc
  run/damage.cc
  run/divergence.cc
  run/latest.cc
  run/leases.cc
  run/leftovers.cc
  run/listing.cc
  run/notes.cc
  run/retention.cc
  run/upkeep.cc
  run/usage.cc
  storage/file_url.cc
  storage/local_file.cc
  storage/local_storage.cc
  storage/path.cc
  storage/rooted_storage.cc
  storage/second_try.cc
  storage/system_call.cc)
target_include_directories(shardkeep_common PUBLIC ${PROJECT_SOURCE_DIR} include)
target_compile_definitions(shardkeep_common INTERFACE SHARDKEEP_VERSION="${PROJECT_VERSION}")
target_link_libraries(shardkeep_common
  PUBLIC shardkeep_proto ${SHARDKEEP_PUBLIC_ABSL} absl::cleanup absl::flat_hash_map
         absl::flat_hash_set absl::str_format absl::synchronization Threads::Threads
  PRIVATE PkgConfig::codecs PkgConfig::openssl nlohmann_json::nlohmann_json)
