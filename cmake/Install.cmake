include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Shardkeep)

install(TARGETS shardkeep EXPORT ShardkeepTargets)
install(TARGETS shardkeepd shardkeep_cli)
install(DIRECTORY client/include/ common/include/ TYPE INCLUDE)
install(DIRECTORY proto/shardkeep DESTINATION ${CMAKE_INSTALL_DATADIR}/shardkeep/proto)
install(EXPORT ShardkeepTargets NAMESPACE Shardkeep:: DESTINATION ${package_dir})

write_basic_package_version_file(ShardkeepConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/ShardkeepConfig.cmake ${PROJECT_BINARY_DIR}/ShardkeepConfigVersion.cmake
        DESTINATION ${package_dir})
