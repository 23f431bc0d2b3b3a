cordon_library(cli tty commands PUBLIC client)

add_executable(cordon main.cpp)
# Binding C++ libraries would take a third of the time that the command needs to start. OpenSSL stays shared, to get
# the system's updates.
target_link_libraries(cordon cli providers -static-libstdc++ -static-libgcc)
target_compile_definitions(cordon PRIVATE CORDON_VERSION="${PROJECT_VERSION}")
