add_library(cli STATIC
  agents.cpp daemons.cpp doctor.cpp install.cpp json_output.cpp output.cpp policy_file.cpp policy_flags.cpp providers.cpp
  run.cpp run_plan.cpp runs.cpp secrets.cpp streams.cpp summary.cpp terminal.cpp)
target_link_libraries(cli PUBLIC common)

add_executable(cordon main.cpp)
target_link_libraries(cordon cli)
target_compile_definitions(cordon PRIVATE CORDON_VERSION="${PROJECT_VERSION}")
