cordon_library(cli . PUBLIC http PkgConfig::re2)

file(READ prices.toml prices)
file(CONFIGURE OUTPUT prices.toml.inc CONTENT "R\"toml(@prices@)toml\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS prices.toml)
target_include_directories(cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_executable(cordon main.cpp)
target_link_libraries(cordon cli providers)
target_compile_definitions(cordon PRIVATE CORDON_VERSION="${PROJECT_VERSION}")
