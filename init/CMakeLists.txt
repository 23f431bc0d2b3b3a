cordon_library(init . process envd PUBLIC http_messages)
cordon_embed(init envd/interpreter.py)

# Static, so that it runs on any root file system.
add_executable(cordon-init main.cpp)
target_link_libraries(cordon-init init -static-pie)
