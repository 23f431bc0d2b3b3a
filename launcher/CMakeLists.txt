add_library(launcher STATIC
  caller.cpp cgroup.cpp fork_server.cpp gateway_process.cpp host_filter.cpp host_folder.cpp mounts.cpp oci_spec.cpp
  registry.cpp requests.cpp rootfs.cpp run.cpp sandbox.cpp scratch.cpp tally.cpp workspace_watch.cpp)
target_link_libraries(launcher PUBLIC common)

add_executable(cordon-launcher main.cpp)
target_link_libraries(cordon-launcher launcher)

# Static, so that it runs on any root file system. Debian has no static fmt, hence its own build of these few files.
set(init_common channel.cpp fd.cpp files.cpp process.cpp seccomp.cpp text.cpp)
list(TRANSFORM init_common PREPEND ${PROJECT_SOURCE_DIR}/common/)
add_executable(cordon-init init/main.cpp init/command.cpp init/output_relay.cpp ${init_common})
target_link_libraries(cordon-init wire fmt::fmt-header-only seccomp -static-pie)
