# Apart from the rest, because the static cordon-init links it too and it is slow to compile.
add_library(wire OBJECT wire.cpp)
target_link_libraries(wire PUBLIC Boost::json)

add_library(common STATIC
  channel.cpp config.cpp daemon.cpp fd.cpp files.cpp host.cpp instance.cpp ipv4.cpp json.cpp policy.cpp process.cpp
  seccomp.cpp text.cpp toml_reader.cpp units.cpp url.cpp)
target_link_libraries(common PUBLIC wire fmt::fmt tomlplusplus::tomlplusplus PkgConfig::seccomp)

add_library(http STATIC
  http/asio.cpp http/async.cpp http/connection.cpp http/dialer.cpp http/github.cpp http/message.cpp http/parser.cpp http/stream.cpp
  http/tls.cpp)
set_source_files_properties(http/asio.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(http PUBLIC common OpenSSL::SSL)
target_compile_definitions(http PUBLIC BOOST_ASIO_NO_DEPRECATED BOOST_ASIO_SEPARATE_COMPILATION)

# A provider is one file in llm/, which registers itself. So these are objects: a library's would be left out.
file(GLOB llm_sources CONFIGURE_DEPENDS llm/*.cpp)
add_library(providers OBJECT ${llm_sources})
target_link_libraries(providers PUBLIC common)
