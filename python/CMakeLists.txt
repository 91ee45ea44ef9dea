# The Python package. `cmake --install <build> --component python --prefix <dir>`
# lays out <dir>/insum as the wheel has it.
#
# This folder also configures alone, given a folder that already has the library
# and the command, so that making a wheel does not compile the compiler again.

cmake_minimum_required(VERSION 3.25)

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(InsumPython LANGUAGES CXX)
  set(CMAKE_CXX_STANDARD 17)
  set(INSUM_PREBUILT "" CACHE PATH "Holds lib/libinsum.so and bin/insum-run")
  if(NOT EXISTS ${INSUM_PREBUILT}/lib/libinsum.so)
    message(FATAL_ERROR
      "Set INSUM_PREBUILT to a build folder that has lib/libinsum.so.")
  endif()
  add_library(insum SHARED IMPORTED)
  set_target_properties(insum PROPERTIES
    IMPORTED_LOCATION ${INSUM_PREBUILT}/lib/libinsum.so)
  add_executable(insum-run IMPORTED)
  set_target_properties(insum-run PROPERTIES
    IMPORTED_LOCATION ${INSUM_PREBUILT}/bin/insum-run)
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)
if(NOT TARGET Python::SABIModule)
  # CMake 3.25 lacks this target. On Linux, neither kind of module links Python.
  add_library(Python::SABIModule INTERFACE IMPORTED)
  target_link_libraries(Python::SABIModule INTERFACE Python::Module)
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# A domain of our own keeps nanobind's settings apart from other extensions'.
nanobind_add_module(InsumExtension STABLE_ABI NB_DOMAIN insum NOMINSIZE
  NB_SUPPRESS_WARNINGS
  bindings/Module.cpp
  bindings/Operands.cpp
  bindings/Queue.cpp
  bindings/Sparse.cpp
  bindings/Statement.cpp
  bindings/Support.cpp
  bindings/Xla.cpp)
target_include_directories(InsumExtension PRIVATE ../include)
target_link_libraries(InsumExtension PRIVATE insum)
set_target_properties(InsumExtension PROPERTIES
  OUTPUT_NAME _core
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
  INSTALL_RPATH $ORIGIN/lib)

add_custom_command(OUTPUT libinsum.so DEPENDS insum $<TARGET_FILE:insum>
  COMMAND ${CMAKE_STRIP} $<TARGET_FILE:insum> -o libinsum.so)
add_custom_command(OUTPUT command DEPENDS insum-run $<TARGET_FILE:insum-run>
  COMMAND ${CMAKE_STRIP} $<TARGET_FILE:insum-run> -o command)
add_custom_target(insum-python ALL DEPENDS InsumExtension
  ${CMAKE_CURRENT_BINARY_DIR}/libinsum.so ${CMAKE_CURRENT_BINARY_DIR}/command)

install(DIRECTORY insum DESTINATION . COMPONENT python EXCLUDE_FROM_ALL
  PATTERN __pycache__ EXCLUDE)
install(TARGETS InsumExtension LIBRARY DESTINATION insum
  COMPONENT python EXCLUDE_FROM_ALL)
install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/libinsum.so
  DESTINATION insum/lib COMPONENT python EXCLUDE_FROM_ALL)
install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/command RENAME insum-run
  DESTINATION insum/bin COMPONENT python EXCLUDE_FROM_ALL)
