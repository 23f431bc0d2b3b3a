# Static, so that it runs on any root file system.
file(GLOB init_sources CONFIGURE_DEPENDS *.cpp)
add_executable(cordon-init ${init_sources})
target_link_libraries(cordon-init common -static-pie)
