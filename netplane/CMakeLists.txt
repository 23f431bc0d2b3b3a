cordon_library(netplane . PUBLIC host skeletons PkgConfig::netlink)

add_executable(cordon-netplane main.cpp)
target_link_libraries(cordon-netplane netplane)
