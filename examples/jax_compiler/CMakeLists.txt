cmake_minimum_required(VERSION 3.25)
project(InsumJaxExample LANGUAGES C CXX)

find_package(Insum 0.1 REQUIRED COMPONENTS MLIR)
add_executable(compile compile.c)
# The archive alone, as its target would bring a second copy of MLIR.
target_link_libraries(compile PRIVATE $<TARGET_FILE:MLIRCAPIIR> Insum::MLIR)
set_target_properties(compile PROPERTIES LINKER_LANGUAGE CXX)
