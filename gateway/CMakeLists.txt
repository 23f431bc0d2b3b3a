add_library(gateway STATIC
  async.cpp confinement.cpp dialer.cpp exchange.cpp http.cpp http_connection.cpp http_parser.cpp llm_door.cpp
  masker.cpp relay.cpp server.cpp stream.cpp tls.cpp)
set_source_files_properties(async.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(gateway PUBLIC common OpenSSL::SSL)
target_compile_definitions(gateway PUBLIC BOOST_ASIO_NO_DEPRECATED BOOST_ASIO_SEPARATE_COMPILATION)

add_executable(cordon-gateway main.cpp)
target_link_libraries(cordon-gateway gateway)
