# All that runs as root.
cordon_library(launcher host sandbox monitor daemon PUBLIC host)
add_executable(cordon-launcher daemon/main.cpp)
target_link_libraries(cordon-launcher launcher)

# These two are static, as every run has them: loading shared libraries would take most of their time and
# memory. Of OpenSSL they have only SHA-256.
find_library(static_crypto libcrypto.a REQUIRED)
foreach(part supervisor inspector)
  cordon_library(${part} ${part} PUBLIC common ${static_crypto})
  add_executable(cordon-${part} ${part}/main.cpp)
  target_link_libraries(cordon-${part} ${part} -static-pie)
endforeach()
