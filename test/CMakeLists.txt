find_package(GTest CONFIG REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS Unit/*.cpp)
add_executable(insum-unit-tests ${sources})
target_compile_options(insum-unit-tests PRIVATE -O0)
target_link_libraries(insum-unit-tests PRIVATE ${INSUM_HOST_LIBRARIES}
  GTest::gtest_main)

# These run under ThreadSanitizer, and find a stand-in for the CUDA driver.
add_library(insum-mock-driver SHARED EXCLUDE_FROM_ALL Runtime/MockDriver.cpp)
set_target_properties(insum-mock-driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/mock)
file(GLOB sources CONFIGURE_DEPENDS Runtime/*Test.cpp)
add_executable(insum-runtime-tests EXCLUDE_FROM_ALL ${sources})
target_include_directories(insum-runtime-tests PRIVATE ${PROJECT_SOURCE_DIR}/lib)
target_compile_options(insum-runtime-tests PRIVATE -O0 -g1)
target_link_libraries(insum-runtime-tests PRIVATE InsumSanitized
  insum-mock-driver GTest::gtest_main)

add_executable(insum-capi-test CAPI/statement.c)
target_link_libraries(insum-capi-test PRIVATE insum)

configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

# The fuzzers compile the code under test again, with their instrumentation.
function(insum_fuzzer name)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/lib/)
  list(TRANSFORM ARGN APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  set(target insum-fuzz-${name})
  add_executable(${target} EXCLUDE_FROM_ALL Fuzz/${name}Fuzzer.cpp ${sources})
  set(checks -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/lib)
  target_compile_options(${target} PRIVATE -O1 -g ${checks})
  target_link_options(${target} PRIVATE ${checks})
  target_link_libraries(${target} PRIVATE FastFloat::fast_float
    ${INSUM_ARCHIVE} ${INSUM_LZMA} ${INSUM_MINIZIP} ${INSUM_Z}
    ${INSUM_ZSTD})
endfunction()
insum_fuzzer(Statement Frontend Reference Support)
insum_fuzzer(Files IO Support)

# A test builds this against an install tree. Here it only gives the linter its
# flags.
add_library(insum-compiler-example OBJECT EXCLUDE_FROM_ALL
  ${PROJECT_SOURCE_DIR}/examples/compiler/compiler.cpp)
insum_use_mlir(insum-compiler-example)
