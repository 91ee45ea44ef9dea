# Helpers that declare Insum's generated headers and libraries.

add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-sign-compare
  -Wno-missing-field-initializers -ffunction-sections -fdata-sections
  $<$<COMPILE_LANGUAGE:CXX>:-fvisibility-inlines-hidden>)
include_directories(${PROJECT_SOURCE_DIR}/include)

add_custom_target(InsumHeaders)
find_program(INSUM_TABLEGEN mlir-tblgen
  HINTS ${MLIR_INSTALL_PREFIX}/bin ${LLVM_TOOLS_BINARY_DIR} REQUIRED)

# Makes the target `parent` write the file `path` from a .td file.
function(insum_generate parent source path)
  cmake_path(GET path PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(OUTPUT ${path} DEPFILE ${path}.d
    COMMAND ${INSUM_TABLEGEN} ${ARGN} ${CMAKE_CURRENT_SOURCE_DIR}/${source}
      -I ${PROJECT_SOURCE_DIR}/include -I ${MLIR_INCLUDE_DIRS}
      -o ${path} -d ${path}.d --write-if-changed
    DEPENDS ${source})
  file(RELATIVE_PATH name ${PROJECT_BINARY_DIR} ${path})
  string(MAKE_C_IDENTIFIER ${name} name)
  add_custom_target(${name} DEPENDS ${path})
  add_dependencies(${parent} ${name})
endfunction()

# insum_tablegen(<td file> <output> <mlir-tblgen arguments>...)
function(insum_tablegen source output)
  insum_generate(InsumHeaders ${source} ${CMAKE_CURRENT_BINARY_DIR}/${output}
    ${ARGN})
endfunction()

# As insum_tablegen, for a page that the target insum-doc writes to build/docs.
function(insum_reference source output)
  insum_generate(insum-doc ${source} ${PROJECT_BINARY_DIR}/docs/${output}
    ${ARGN})
endfunction()

# Gives a target MLIR's headers and ours. Their code is rarely hot, and -O1
# halves the time that it takes to compile.
function(insum_use_mlir target)
  target_include_directories(${target} SYSTEM PRIVATE
    ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/include)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  add_dependencies(${target} InsumHeaders)
endfunction()

# insum_library(<name> [MLIR] FOLDERS <folder>... [USES <name>...]
#               [LINKS <library>...])
#
# Compiles the folders' sources once, for libinsum.so, which links MLIR
# statically, and for the tools, which do not. The target insum-layers links
# each library with only those that it uses, and so fails if it calls another.
add_custom_target(insum-layers)
function(insum_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg MLIR "" "FOLDERS;USES;LINKS")
  list(TRANSFORM arg_FOLDERS APPEND /*.cpp)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${arg_FOLDERS})
  add_library(${name} OBJECT ${sources})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/lib)
  target_link_libraries(${name} PUBLIC ${arg_LINKS})
  insum_closure(closure ${arg_USES})
  list(APPEND closure ${name})
  set_target_properties(${name} PROPERTIES INSUM_CLOSURE "${closure}")

  add_library(${name}Alone MODULE EXCLUDE_FROM_ALL)
  set_target_properties(${name}Alone PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/layers)
  target_link_libraries(${name}Alone PRIVATE ${closure})
  target_link_options(${name}Alone PRIVATE
    LINKER:--no-undefined,--exclude-libs,ALL)
  add_dependencies(insum-layers ${name}Alone)
  if(arg_MLIR)
    insum_use_mlir(${name})
    target_link_libraries(${name}Alone PRIVATE MLIR LLVM)
  endif()
endfunction()

# Sets `variable` to the libraries that are named and all that they use.
function(insum_closure variable)
  set(closure "")
  foreach(name ${ARGN})
    get_target_property(inherited ${name} INSUM_CLOSURE)
    list(APPEND closure ${inherited})
  endforeach()
  list(REMOVE_DUPLICATES closure)
  set(${variable} ${closure} PARENT_SCOPE)
endfunction()
