# Dependencies run one way: runtime, compiler, driver.
insum_library(InsumRuntime Frontend Runtime Simulator Support)
target_link_libraries(InsumRuntime PUBLIC Boost::context FastFloat::fast_float
  Threads::Threads ${INSUM_MINIZIP} ${INSUM_ZLIB} ${CMAKE_DL_LIBS})

# The kernels that plan on a GPU. Without Clang, all plans are made on the host.
find_program(INSUM_CLANG clang++ PATHS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH)
set(kernels ${CMAKE_CURRENT_BINARY_DIR}/Kernels.ptx)
if(INSUM_CLANG)
  add_custom_command(OUTPUT ${kernels} DEPFILE ${kernels}.d
    COMMAND ${INSUM_CLANG} --target=nvptx64-nvidia-cuda -march=sm_80
      --cuda-feature=+ptx71 -nogpulib -ffreestanding -std=c++17 -O2 -S
      -x c++ ${CMAKE_CURRENT_SOURCE_DIR}/Runtime/Device/Kernels.cu
      -o ${kernels} -MD -MF ${kernels}.d)
else()
  file(TOUCH ${kernels})
endif()
target_sources(InsumRuntime PRIVATE ${kernels})
set_source_files_properties(Runtime/Device/Runner.cpp PROPERTIES
  OBJECT_DEPENDS ${kernels} COMPILE_DEFINITIONS INSUM_STEP_KERNELS="${kernels}")

insum_library(InsumCompiler MLIR Conversion Dialect Pipelines Target)
target_precompile_headers(InsumCompiler PRIVATE
  <mlir/Dialect/Arith/IR/Arith.h> <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/Dialect/LLVMIR/LLVMDialect.h> <mlir/Dialect/MemRef/IR/MemRef.h>
  <mlir/Dialect/SCF/IR/SCF.h> <mlir/Dialect/Vector/IR/VectorOps.h>
  <mlir/Pass/Pass.h>)
# With a time stamp in it, ccache could never reuse the precompiled header.
target_compile_options(InsumCompiler PRIVATE
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")

insum_library(InsumDriver MLIR CAPI Driver)
target_compile_options(InsumDriver PRIVATE $<$<CONFIG:Release>:-O2>)
target_compile_definitions(InsumDriver PRIVATE
  INSUM_VERSION="${PROJECT_VERSION}")

# Triton and JAX bring their own LLVM into the process, so ours is static and
# hidden. MLIR's CMake targets would pull in the shared one.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
add_library(insum SHARED)
target_link_libraries(insum PRIVATE InsumRuntime InsumCompiler InsumDriver
  -Wl,--start-group ${archives} -Wl,--end-group ${INSUM_ZSTD}
  ${CMAKE_CURRENT_SOURCE_DIR}/CAPI/BuildId.ld)
target_link_options(insum PRIVATE LINKER:--gc-sections,--no-undefined
  LINKER:--build-id=sha1,--exclude-libs,ALL,-z,nodelete,--wrap=__cxa_atexit
  LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/CAPI/Exports.map)

if(NOT INSUM_BUILD_TOOLS)
  return()
endif()

# The runtime and the driver again, under ThreadSanitizer, for test/Runtime. The
# rest is linked as it is: it shares nothing between threads, and the sanitizer
# cannot follow the simulator's fibers.
file(GLOB sanitized CONFIGURE_DEPENDS CAPI/*.cpp Driver/*.cpp Driver/*/*.cpp
  Runtime/*.cpp Runtime/Device/*.cpp Support/*.cpp)
list(FILTER sanitized EXCLUDE REGEX "/(Compilation|Files|NoExit)[.]cpp$")
add_library(InsumSanitized OBJECT EXCLUDE_FROM_ALL ${sanitized})
insum_use_mlir(InsumSanitized)
set_target_properties(InsumSanitized PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_definitions(InsumSanitized PRIVATE INSUM_VERSION="")
target_compile_options(InsumSanitized PRIVATE -O0 -g1 PUBLIC -fsanitize=thread)
target_precompile_headers(InsumSanitized PRIVATE <algorithm> <atomic>
  <functional> <map> <memory> <mutex> <optional> <set> <sstream> <vector>)
target_compile_options(InsumSanitized PRIVATE
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
target_link_options(InsumSanitized INTERFACE -fsanitize=thread
  LINKER:--gc-sections,--build-id=sha1)
target_link_libraries(InsumSanitized INTERFACE MLIR LLVM Boost::context
  "$<FILTER:$<TARGET_OBJECTS:InsumRuntime>,INCLUDE,/(Frontend|Simulator)/>"
  "$<FILTER:$<TARGET_OBJECTS:InsumDriver>,INCLUDE,/Compilation[.]>"
  $<TARGET_OBJECTS:InsumCompiler> ${CMAKE_CURRENT_SOURCE_DIR}/CAPI/BuildId.ld)
add_dependencies(InsumSanitized InsumRuntime InsumCompiler InsumDriver)

# What code compiled ahead of time links: no MLIR, and only what it reaches.
add_library(insum_runtime SHARED CAPI/Runtime.cpp CAPI/Wrap.cpp)
target_link_libraries(insum_runtime PRIVATE InsumRuntime)
target_link_options(insum_runtime PRIVATE LINKER:--gc-sections,--no-undefined
  LINKER:--exclude-libs,ALL,-z,nodelete
  LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/CAPI/Runtime.map)

# The dialect and every pass on the system's shared MLIR, for the tools, the
# plugin and other people's compilers.
insum_library(InsumEmbedding MLIR Embedding)
target_precompile_headers(InsumEmbedding REUSE_FROM InsumCompiler)
add_library(InsumMLIR SHARED)
target_link_libraries(InsumMLIR PUBLIC MLIR LLVM
  PRIVATE InsumEmbedding InsumCompiler InsumRuntime)
target_link_options(InsumMLIR PRIVATE LINKER:--gc-sections,--no-undefined
  LINKER:--exclude-libs,ALL
  LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/Embedding/Exports.map)
