file(GLOB sources CONFIGURE_DEPENDS insum-run/*.cpp)
add_executable(insum-run ${sources})
target_link_libraries(insum-run PRIVATE insum)
set_target_properties(insum-run PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/../lib)

if(INSUM_BUILD_TOOLS)
  foreach(tool insum-lsp-server insum-opt insum-translate)
    add_executable(${tool} ${tool}/${tool}.cpp)
    insum_use_mlir(${tool})
    target_link_libraries(${tool} PRIVATE InsumMLIR)
  endforeach()
  add_library(InsumPlugin MODULE insum-plugin/insum-plugin.cpp)
  insum_use_mlir(InsumPlugin)
  target_compile_definitions(InsumPlugin PRIVATE
    INSUM_VERSION="${PROJECT_VERSION}")
  target_link_libraries(InsumPlugin PRIVATE InsumMLIR)
endif()
