add_library(netplane STATIC
  fence.cpp firewall.cpp host_firewall.cpp lease.cpp links.cpp netlink.cpp nft.cpp pool.cpp server.cpp)
target_link_libraries(netplane PUBLIC common skeletons PkgConfig::netlink)

add_executable(cordon-netplane main.cpp)
target_link_libraries(cordon-netplane netplane)
