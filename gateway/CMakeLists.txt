cordon_library(gateway . core egress git llm PUBLIC http ZLIB::ZLIB PkgConfig::ldns PkgConfig::nghttp2 simdjson::simdjson)

target_compile_definitions(gateway PRIVATE ZLIB_CONST)

add_executable(cordon-gateway main.cpp)
target_link_libraries(cordon-gateway gateway providers)
