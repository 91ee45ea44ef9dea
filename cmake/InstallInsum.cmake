# What `cmake --install` lays out for C, C++ and the command line. The folders
# are fixed because the tools find their libraries in ../lib.

include(CMakePackageConfigHelpers)

set(tools insum-lsp-server insum-opt insum-translate)
set_target_properties(insum_runtime PROPERTIES EXPORT_NAME runtime)
set_target_properties(InsumMLIR PROPERTIES EXPORT_NAME MLIR)
set_target_properties(InsumPlugin PROPERTIES EXPORT_NAME plugin)
set_target_properties(${tools} InsumMLIR InsumPlugin PROPERTIES
  INSTALL_RPATH "$ORIGIN/../lib;${LLVM_LIBRARY_DIR}")
target_compile_features(InsumMLIR INTERFACE cxx_std_17)

set(folders RUNTIME DESTINATION bin LIBRARY DESTINATION lib
  INCLUDES DESTINATION include)
install(TARGETS insum insum_runtime insum-run ${tools} EXPORT InsumTargets
  ${folders})
# These link MLIR's targets, which a client in C should not have to find.
install(TARGETS InsumMLIR InsumPlugin EXPORT InsumMLIRTargets ${folders})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/include
  DESTINATION . FILES_MATCHING PATTERN *.h PATTERN *.td PATTERN *.h.inc
  PATTERN CMakeFiles EXCLUDE)

set(package lib/cmake/Insum)
install(EXPORT InsumTargets NAMESPACE Insum:: DESTINATION ${package})
install(EXPORT InsumMLIRTargets NAMESPACE Insum:: DESTINATION ${package})
configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/InsumConfig.cmake.in
  package/InsumConfig.cmake INSTALL_DESTINATION ${package})
write_basic_package_version_file(package/InsumConfigVersion.cmake
  COMPATIBILITY SameMinorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package})
