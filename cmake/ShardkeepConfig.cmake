# find_package(Shardkeep) gives the target Shardkeep::shardkeep.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
find_dependency(absl)
include(${CMAKE_CURRENT_LIST_DIR}/ShardkeepTargets.cmake)
