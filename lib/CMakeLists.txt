# These have no MLIR.
insum_library(InsumSupport FOLDERS Support LINKS Threads::Threads)
insum_library(InsumFormat FOLDERS Format USES InsumSupport)
insum_library(InsumTarget FOLDERS Target USES InsumSupport)
insum_library(InsumFrontend FOLDERS Frontend USES InsumSupport)
insum_library(InsumReference FOLDERS Reference USES InsumFrontend)
insum_library(InsumIO FOLDERS IO USES InsumSupport
  LINKS FastFloat::fast_float ${INSUM_ARCHIVE} ${INSUM_LZMA}
    ${INSUM_MINIZIP} ${INSUM_Z} ${INSUM_ZSTD})
insum_library(InsumSimulator FOLDERS Simulator USES InsumSupport
  LINKS ${INSUM_BOOST_CONTEXT})
insum_library(InsumRuntime FOLDERS Runtime
  USES InsumFormat InsumTarget InsumSimulator LINKS ${CMAKE_DL_LIBS})
insum_closure(host InsumRuntime InsumReference InsumIO)
set(INSUM_HOST_LIBRARIES ${host} PARENT_SCOPE)

# The kernels that plan on a GPU. Without Clang, all plans are made on the host.
find_program(INSUM_CLANG clang++ PATHS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH)
set(planning ${CMAKE_CURRENT_SOURCE_DIR}/Runtime/Planning)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${planning}/Steps.h)
file(READ ${planning}/Steps.h steps)
string(REGEX MATCHALL " F\\([A-Za-z]+\\)" steps "${steps}")
list(TRANSFORM steps REPLACE " F\\((.*)\\)" "\\1")
foreach(step ${steps})
  set(kernel ${CMAKE_CURRENT_BINARY_DIR}/${step}.ptx)
  list(APPEND kernels ${kernel})
  if(INSUM_CLANG)
    add_custom_command(OUTPUT ${kernel} DEPFILE ${kernel}.d
      COMMAND ${INSUM_CLANG} --target=nvptx64-nvidia-cuda -march=sm_80
        --cuda-feature=+ptx71 -nogpulib -ffreestanding -std=c++17 -O2 -S
        -DINSUM_STEP=${step} -DINSUM_KERNEL=insum_plan_${step}
        -x c++ ${planning}/Kernels.cu -o ${kernel} -MD -MF ${kernel}.d)
  else()
    file(TOUCH ${kernel})
  endif()
endforeach()
target_sources(InsumRuntime PRIVATE ${kernels})
set_source_files_properties(Runtime/Planning/Runner.cpp PROPERTIES
  OBJECT_DEPENDS "${kernels}"
  COMPILE_DEFINITIONS INSUM_STEP_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")

# The compiler.
insum_library(InsumIR MLIR FOLDERS Dialect/Insum/IR
  USES InsumFormat InsumTarget)
insum_library(InsumAnalysis MLIR FOLDERS Dialect/Insum/Analysis
  USES InsumIR InsumRuntime)
insum_library(InsumImport MLIR FOLDERS Conversion/FrontendToInsum
  USES InsumAnalysis InsumFrontend)
insum_library(InsumAlgebra MLIR FOLDERS Dialect/Insum/Algebra USES InsumImport)
insum_library(InsumFusion MLIR FOLDERS Dialect/Insum/Fusion USES InsumAlgebra)
insum_library(InsumChoose MLIR FOLDERS Dialect/Insum/Choose USES InsumImport)
insum_library(InsumLowering MLIR FOLDERS Dialect/Insum/Lowering
  USES InsumChoose)
insum_library(InsumGPUIR MLIR FOLDERS Dialect/InsumGPU/IR USES InsumIR)
insum_library(InsumGPUTransforms MLIR FOLDERS Dialect/InsumGPU/Utils
  Dialect/InsumGPU/Transforms USES InsumGPUIR)
insum_library(InsumConversion MLIR FOLDERS Conversion/Common
  Conversion/LinalgToWorkers Conversion/VectorToInsumGPU
  Conversion/InsumGPUToNVGPU Conversion/JoinsToGPU Conversion/InsumToNVVM
  Conversion/NVVMToSimulator Conversion/HostToLLVM
  USES InsumAnalysis InsumGPUTransforms)
insum_library(InsumPipelines MLIR FOLDERS Pipelines
  USES InsumFusion InsumLowering InsumConversion)

# For other people's IR and compilers.
insum_library(InsumBridges MLIR FOLDERS Conversion/LinalgToInsum
  Conversion/InsumToLoops Conversion/FunctionToCall USES InsumPipelines)
insum_library(InsumExport MLIR FOLDERS Export
  USES InsumBridges)
insum_library(InsumEmbedding MLIR FOLDERS Embedding USES InsumExport)

target_precompile_headers(InsumAnalysis PRIVATE
  <mlir/Dialect/Arith/IR/Arith.h> <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/Dialect/LLVMIR/LLVMDialect.h> <mlir/Dialect/MemRef/IR/MemRef.h>
  <mlir/Dialect/SCF/IR/SCF.h> <mlir/Dialect/Vector/IR/VectorOps.h>
  <mlir/Pass/Pass.h>)
# With a time stamp in it, ccache could never reuse the precompiled header.
target_compile_options(InsumAnalysis PRIVATE
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
foreach(name IR Import Algebra Fusion Choose Lowering GPUIR GPUTransforms
    Conversion Pipelines Bridges Export Embedding)
  target_precompile_headers(Insum${name} REUSE_FROM InsumAnalysis)
endforeach()

insum_library(InsumDriver MLIR FOLDERS Driver
  USES InsumBridges InsumReference)
insum_library(InsumCAPI MLIR FOLDERS CAPI USES InsumDriver InsumIO)
foreach(name InsumDriver InsumCAPI)
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O2>)
  target_compile_definitions(${name} PRIVATE INSUM_VERSION="${PROJECT_VERSION}")
  target_link_libraries(${name}Alone PRIVATE ${INSUM_ZSTD}
    ${CMAKE_CURRENT_SOURCE_DIR}/CAPI/BuildId.ld)
endforeach()

# Triton and JAX bring their own LLVM into the process, so ours is static and
# hidden. MLIR's CMake targets would pull in the shared one.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
add_library(insum SHARED)
insum_closure(everything InsumCAPI)
target_link_libraries(insum PRIVATE ${everything}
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
file(GLOB sanitized CONFIGURE_DEPENDS CAPI/*.cpp Driver/*.cpp
  Runtime/*/*.cpp Support/*.cpp)
list(FILTER sanitized EXCLUDE REGEX "/(Compilation|Files|NoExit)[.]cpp$")
add_library(InsumSanitized OBJECT EXCLUDE_FROM_ALL ${sanitized})
insum_use_mlir(InsumSanitized)
target_include_directories(InsumSanitized PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
set_target_properties(InsumSanitized PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_definitions(InsumSanitized PRIVATE INSUM_VERSION="")
target_compile_options(InsumSanitized PRIVATE -O0 -g1 PUBLIC -fsanitize=thread)
target_precompile_headers(InsumSanitized PRIVATE <algorithm> <atomic>
  <functional> <map> <memory> <mutex> <optional> <set> <sstream> <vector>)
target_compile_options(InsumSanitized PRIVATE
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
target_link_options(InsumSanitized INTERFACE -fsanitize=thread
  LINKER:--gc-sections,--build-id=sha1)
set(unsanitized ${everything})
list(REMOVE_ITEM unsanitized InsumCAPI InsumDriver InsumRuntime InsumSupport
  InsumIO)
list(TRANSFORM unsanitized REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
target_link_libraries(InsumSanitized INTERFACE MLIR LLVM ${INSUM_BOOST_CONTEXT}
  "$<FILTER:$<TARGET_OBJECTS:InsumDriver>,INCLUDE,/Compilation[.]>"
  ${unsanitized} ${CMAKE_CURRENT_SOURCE_DIR}/CAPI/BuildId.ld)
add_dependencies(InsumSanitized ${everything})

# What code compiled ahead of time links: no MLIR, and only what it reaches.
add_library(insum_runtime SHARED CAPI/Runtime.cpp CAPI/Wrap.cpp)
insum_closure(runtime InsumRuntime)
target_link_libraries(insum_runtime PRIVATE ${runtime})
target_include_directories(insum_runtime PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_options(insum_runtime PRIVATE LINKER:--gc-sections,--no-undefined
  LINKER:--exclude-libs,ALL,-z,nodelete
  LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/CAPI/Runtime.map)

# The dialect and every pass on the system's shared MLIR, for the tools, the
# plugin and other people's compilers.
insum_closure(embedding InsumEmbedding)
add_library(InsumMLIR SHARED)
target_link_libraries(InsumMLIR PUBLIC MLIR LLVM PRIVATE ${embedding})
target_link_options(InsumMLIR PRIVATE LINKER:--gc-sections,--no-undefined
  LINKER:--exclude-libs,ALL
  LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/Embedding/Exports.map)
