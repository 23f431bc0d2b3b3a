# All that runs as root.
cordon_library(launcher host sandbox monitor daemon PUBLIC host)
add_executable(cordon-launcher daemon/main.cpp)
target_link_libraries(cordon-launcher launcher)

# Of OpenSSL these two need only SHA-256, and loading the whole library would cost each run time and memory.
find_library(static_crypto libcrypto.a REQUIRED)
foreach(part supervisor inspector)
  cordon_library(${part} ${part} PUBLIC common ${static_crypto})
  add_executable(cordon-${part} ${part}/main.cpp)
  target_link_libraries(cordon-${part} ${part})
endforeach()
# A shared C++ library has pages that each process must write to, and so cannot share.
target_link_options(cordon-supervisor PRIVATE -static-libstdc++ -static-libgcc)
# One starts at the end of every run, and has little to do.
target_link_options(cordon-inspector PRIVATE -static-pie)

# These spend their time in the kernel, and every run maps their code.
foreach(target launcher supervisor)
  target_compile_options(${target} PRIVATE $<${optimised}:-Os>)
endforeach()
