# Apart from the rest, because the static cordon-init links it too and it is slow to compile.
add_library(wire OBJECT protocol/wire.cpp)
target_link_libraries(wire PUBLIC Boost::json)

cordon_library(common base sys net policy protocol stored host PUBLIC wire fmt::fmt-header-only PkgConfig::seccomp OpenSSL::Crypto)

cordon_library(http http PUBLIC common OpenSSL::SSL)
set_source_files_properties(http/asio.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(http PUBLIC BOOST_ASIO_NO_DEPRECATED BOOST_ASIO_SEPARATE_COMPILATION)

# A provider is one file in llm/, which registers itself. So these are objects: a library's would be left out.
file(GLOB llm_sources CONFIGURE_DEPENDS llm/*.cpp)
add_library(providers OBJECT ${llm_sources})
target_link_libraries(providers PUBLIC common)
