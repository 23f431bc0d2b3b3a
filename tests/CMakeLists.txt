find_package(GTest REQUIRED)

file(GLOB unit_tests CONFIGURE_DEPENDS unit/*_test.cpp)
add_executable(unit-tests ${unit_tests})
target_link_libraries(unit-tests cli gateway launcher netplane providers GTest::gmock_main)
target_compile_options(unit-tests PRIVATE -O0 -U_FORTIFY_SOURCE)
set_target_properties(unit-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
