cordon_library(cli tty options reports checks commands PUBLIC server)
# CLI11 is slow to compile, and no other file needs it.
set_source_files_properties(options/arguments.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(cordon-main OBJECT main.cpp)
target_link_libraries(cordon-main PUBLIC cli)
add_executable(cordon)
# Binding C++ libraries would take a third of the time that the command needs to start. OpenSSL stays shared, to get
# the system's updates.
target_link_libraries(cordon cordon-main providers -static-libstdc++ -static-libgcc)
target_compile_definitions(cordon-main PRIVATE CORDON_VERSION="${PROJECT_VERSION}")
# Nothing here is hot, and every run maps its code.
target_compile_options(cli PRIVATE $<${optimised}:-Os>)
