find_package(GTest REQUIRED)

file(GLOB unit_tests CONFIGURE_DEPENDS unit/*_test.cpp)
add_executable(unit-tests ${unit_tests} fuzz/targets.cpp)
target_compile_definitions(unit-tests PRIVATE CORDON_CORPUS="${CMAKE_CURRENT_SOURCE_DIR}/fuzz/corpus"
                                              CORDON_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_link_libraries(unit-tests cli gateway init inspector launcher netplane supervisor providers GTest::gmock_main)

# These load eBPF programs, so they need root and run in the lab.
file(GLOB kernel_tests CONFIGURE_DEPENDS kernel/*_test.cpp)
add_executable(kernel-tests ${kernel_tests})
target_link_libraries(kernel-tests netplane GTest::gmock_main)

foreach(tests unit-tests kernel-tests)
  target_compile_options(${tests} PRIVATE -O0 -U_FORTIFY_SOURCE)
endforeach()
set_target_properties(unit-tests kernel-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# A user of the client library, which a lab test drives.
add_executable(hold-runs programs/hold_runs.cpp)
target_link_libraries(hold-runs client providers)
set_target_properties(hold-runs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The command and the gateway again, with one more provider.
add_library(acme OBJECT programs/acme_provider.cpp)
target_link_libraries(acme PUBLIC common)
add_executable(acme-cordon $<TARGET_OBJECTS:cordon-main>)
target_link_libraries(acme-cordon acme cli providers)
add_executable(acme-cordon-gateway $<TARGET_OBJECTS:gateway-main>)
target_link_libraries(acme-cordon-gateway acme gateway providers)
set_target_properties(acme-cordon acme-cordon-gateway PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_custom_target(test-programs DEPENDS unit-tests kernel-tests hold-runs acme-cordon acme-cordon-gateway)

# It links only with Clang, in the build that tools/fuzz makes.
add_executable(fuzzer fuzz/main.cpp fuzz/targets.cpp)
target_link_libraries(fuzzer cli gateway init launcher supervisor providers -fsanitize=fuzzer)
