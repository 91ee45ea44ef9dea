cmake_minimum_required(VERSION 3.25)
project(Insum VERSION 0.1.0 LANGUAGES C CXX)

option(INSUM_BUILD_TOOLS "Build insum-opt, insum-translate and the tests" ON)
option(INSUM_BUILD_PYTHON "Build the Python package" OFF)
option(INSUM_STATIC_LIBRARIES "Link Boost and the unpackers statically" ON)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(INSUM_MLIR_ARCHIVES "" CACHE PATH
  "An install of MLIR without libMLIR.so, which is enough without the tools")
if(INSUM_MLIR_ARCHIVES)
  set(MLIR_INCLUDE_DIRS ${INSUM_MLIR_ARCHIVES}/include)
  set(LLVM_LIBRARY_DIR ${INSUM_MLIR_ARCHIVES}/lib)
  set(LLVM_TOOLS_BINARY_DIR ${INSUM_MLIR_ARCHIVES}/bin)
else()
  find_package(MLIR CONFIG QUIET HINTS /usr/lib/llvm-22/lib/cmake/mlir)
  if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22)
    message(FATAL_ERROR
      "Insum needs MLIR and LLVM 22 with the NVPTX target. In a checkout, "
      "`tools/dev build` installs them, from Debian (libmlir-22-dev, "
      "mlir-22-tools, llvm-22-dev) or from conda-forge (mlir=22). For another "
      "install, set MLIR_DIR to its folder lib/cmake/mlir.")
  endif()
endif()
find_package(Threads REQUIRED)
# With archives, libinsum.so depends on nothing but the C and C++ runtimes.
foreach(name archive boost_context lzma minizip z zstd)
  string(TOUPPER ${name} upper)
  if(INSUM_STATIC_LIBRARIES)
    set(archive lib${name}.a)
  endif()
  find_library(INSUM_${upper} NAMES ${archive} ${name} REQUIRED)
endforeach()
find_package(FastFloat CONFIG REQUIRED)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(AddInsum)

add_subdirectory(include)
add_subdirectory(lib)
add_subdirectory(tools)
if(INSUM_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(INSUM_BUILD_TOOLS)
  include(InstallInsum)
  add_subdirectory(test)
endif()
