find_program(BPF_CLANG NAMES clang-19 clang REQUIRED)
find_program(BPFTOOL bpftool PATHS /usr/sbin REQUIRED)

foreach(name fence tripwire)
  add_custom_command(
    OUTPUT ${name}.skel.h
    COMMAND ${BPF_CLANG} -target bpf -O2 -g -Wall -Wextra -Werror -I${PROJECT_SOURCE_DIR}
            -idirafter /usr/include/${CMAKE_LIBRARY_ARCHITECTURE} -fdebug-prefix-map=${PROJECT_SOURCE_DIR}=.
            -c ${CMAKE_CURRENT_SOURCE_DIR}/${name}.bpf.c -o ${name}.o
    COMMAND ${BPFTOOL} gen object ${name}.linked.o ${name}.o
    COMMAND ${BPFTOOL} gen skeleton ${name}.linked.o name ${name}_bpf > ${name}.skel.h
    DEPENDS ${name}.bpf.c fence.h)
  list(APPEND headers ${CMAKE_CURRENT_BINARY_DIR}/${name}.skel.h)
endforeach()

add_library(skeletons INTERFACE ${headers})
target_include_directories(skeletons SYSTEM INTERFACE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(skeletons INTERFACE PkgConfig::libbpf)
