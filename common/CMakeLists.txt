# The static programs link this too. Whoever uses the record's chain adds libcrypto, shared or static.
cordon_library(common base sys net policy protocol stored PUBLIC Boost::json fmt::fmt-header-only seccomp)
# Apart, so that a static program that does not need them does not link what they need.
set_source_files_properties(base/toml_reader.cpp stored/record.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

cordon_library(host host PUBLIC common OpenSSL::Crypto)

# What needs neither a socket nor TLS is apart, for the init.
find_library(static_zlib libz.a REQUIRED)
set(messages http/inflater.cpp http/message.cpp http/parser.cpp)
add_library(http_messages STATIC ${messages})
target_link_libraries(http_messages PUBLIC common ${static_zlib})
target_compile_definitions(http_messages PUBLIC ZLIB_CONST)

file(GLOB http_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} http/*.cpp)
list(REMOVE_ITEM http_sources ${messages})
add_library(http STATIC ${http_sources})
target_link_libraries(http PUBLIC http_messages OpenSSL::SSL)
set_source_files_properties(http/asio.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(http PUBLIC BOOST_ASIO_NO_DEPRECATED BOOST_ASIO_SEPARATE_COMPILATION)

# A provider is one file, which registers itself. So these are objects: a library's would be left out.
file(GLOB_RECURSE llm_sources CONFIGURE_DEPENDS llm/*.cpp)
add_library(providers OBJECT ${llm_sources})
target_link_libraries(providers PUBLIC common OpenSSL::Crypto)
cordon_embed(providers llm/allowlists.txt)
