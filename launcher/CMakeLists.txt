cordon_library(launcher host sandbox monitor daemon supervisor inspector PUBLIC common)

add_executable(cordon-launcher daemon/main.cpp)
target_link_libraries(cordon-launcher launcher)
