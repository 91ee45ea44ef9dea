cmake_minimum_required(VERSION 3.25)
project(Insum VERSION 0.1.0 LANGUAGES C CXX)

option(INSUM_BUILD_TOOLS "Build insum-opt, insum-translate and the tests" ON)
option(INSUM_BUILD_PYTHON "Build the Python package" OFF)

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

find_package(MLIR CONFIG QUIET HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR
    "Insum needs MLIR and LLVM 22 with the NVPTX target. On Debian, run "
    "tools/dev build. Elsewhere, set MLIR_DIR to the lib/cmake/mlir folder of "
    "an install that has their static archives and shared libraries.")
endif()
find_package(Threads REQUIRED)
# libinsum.so depends on nothing but the C and C++ runtimes.
set(Boost_USE_STATIC_LIBS ON)
foreach(name archive lzma minizip z zstd)
  string(TOUPPER ${name} upper)
  find_library(INSUM_${upper} NAMES lib${name}.a ${name} REQUIRED)
endforeach()
find_package(FastFloat CONFIG REQUIRED)
find_package(Boost CONFIG REQUIRED COMPONENTS context)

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
