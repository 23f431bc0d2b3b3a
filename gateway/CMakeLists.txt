cordon_library(gateway . core egress git llm PUBLIC http PkgConfig::ldns PkgConfig::nghttp2 simdjson::simdjson)

add_library(gateway-main OBJECT main.cpp)
target_link_libraries(gateway-main PUBLIC gateway)
add_executable(cordon-gateway)
target_link_libraries(cordon-gateway gateway-main providers)
