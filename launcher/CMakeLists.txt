cordon_library(launcher . PUBLIC common)

add_executable(cordon-launcher main.cpp)
target_link_libraries(cordon-launcher launcher)

# Static, so that it runs on any root file system. It builds these few files itself, as `common` would bring OpenSSL.
set(init_common channel.cpp fd.cpp files.cpp landlock.cpp process.cpp seccomp.cpp text.cpp tree_stream.cpp)
list(TRANSFORM init_common PREPEND ${PROJECT_SOURCE_DIR}/common/)
file(GLOB init_sources CONFIGURE_DEPENDS init/*.cpp)
add_executable(cordon-init ${init_sources} ${init_common})
target_link_libraries(cordon-init wire fmt::fmt-header-only seccomp -static-pie)
