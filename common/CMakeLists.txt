# Apart from the rest, because the static cordon-init links it too and it is slow to compile.
add_library(wire OBJECT wire.cpp)
target_link_libraries(wire PUBLIC Boost::json)

add_library(common STATIC
  channel.cpp config.cpp daemon.cpp fd.cpp files.cpp host.cpp instance.cpp ipv4.cpp policy.cpp process.cpp
  seccomp.cpp text.cpp toml_reader.cpp units.cpp url.cpp)
target_link_libraries(common PUBLIC wire fmt::fmt tomlplusplus::tomlplusplus PkgConfig::seccomp)
