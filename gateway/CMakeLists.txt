add_library(gateway STATIC
  confinement.cpp exchange.cpp gateway.cpp masker.cpp relay.cpp server.cpp
  llm/budget.cpp llm/door.cpp llm/meter.cpp llm/metered_call.cpp llm/prices.cpp
  git/door.cpp git/lfs.cpp git/pack.cpp git/pkt_line.cpp git/push.cpp git/push_gate.cpp git/remote.cpp git/tokens.cpp)
target_link_libraries(gateway PUBLIC http ZLIB::ZLIB)

add_executable(cordon-gateway main.cpp)
target_link_libraries(cordon-gateway gateway providers)
