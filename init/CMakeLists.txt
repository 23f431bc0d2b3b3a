# Static, so that it runs on any root file system. It builds these few files itself, as `common` would bring OpenSSL.
set(init_common base/text.cpp protocol/channel.cpp sys/fd.cpp sys/files.cpp sys/landlock.cpp sys/process.cpp
                sys/seccomp.cpp sys/tree_stream.cpp)
list(TRANSFORM init_common PREPEND ${PROJECT_SOURCE_DIR}/common/)
file(GLOB init_sources CONFIGURE_DEPENDS *.cpp)
add_executable(cordon-init ${init_sources} ${init_common})
target_link_libraries(cordon-init wire fmt::fmt-header-only seccomp -static-pie)
