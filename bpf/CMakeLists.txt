find_program(BPF_CLANG clang-19 REQUIRED)
find_program(BPFTOOL bpftool PATHS /usr/sbin REQUIRED)

add_custom_command(
  OUTPUT fence.skel.h
  COMMAND ${BPF_CLANG} -target bpf -O2 -g -Wall -Wextra -Werror -I${PROJECT_SOURCE_DIR}
          -idirafter /usr/include/${CMAKE_LIBRARY_ARCHITECTURE} -fdebug-prefix-map=${PROJECT_SOURCE_DIR}=.
          -c ${CMAKE_CURRENT_SOURCE_DIR}/fence.bpf.c -o fence.o
  COMMAND ${BPFTOOL} gen object fence.linked.o fence.o
  COMMAND ${BPFTOOL} gen skeleton fence.linked.o name fence_bpf > fence.skel.h
  DEPENDS fence.bpf.c fence.h)

add_library(skeletons INTERFACE ${CMAKE_CURRENT_BINARY_DIR}/fence.skel.h)
target_include_directories(skeletons SYSTEM INTERFACE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(skeletons INTERFACE PkgConfig::libbpf)
