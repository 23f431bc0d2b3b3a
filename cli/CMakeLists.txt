add_library(cli STATIC
  agents.cpp daemons.cpp doctor.cpp git_config.cpp github_app.cpp install.cpp json_output.cpp output.cpp
  policy_file.cpp policy_flags.cpp price_list.cpp report.cpp run.cpp run_plan.cpp runs.cpp secrets.cpp streams.cpp
  summary.cpp terminal.cpp)
target_link_libraries(cli PUBLIC http)

file(READ prices.toml prices)
file(CONFIGURE OUTPUT prices.toml.inc CONTENT "R\"toml(@prices@)toml\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS prices.toml)
target_include_directories(cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_executable(cordon main.cpp)
target_link_libraries(cordon cli providers)
target_compile_definitions(cordon PRIVATE CORDON_VERSION="${PROJECT_VERSION}")
