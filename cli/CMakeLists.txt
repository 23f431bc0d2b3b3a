cordon_library(cli tty commands ../client/host ../client/policy ../client/workspace ../client/image ../client/session
               PUBLIC host http ${re2})

foreach(data prices.toml schema.json)
  file(READ ../client/policy/${data} text)
  file(CONFIGURE OUTPUT ${data}.inc CONTENT "R\"data(@text@)data\"" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ../client/policy/${data})
endforeach()
target_include_directories(cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_executable(cordon main.cpp)
# Binding C++ libraries would take a third of the time that the command needs to start. OpenSSL stays shared, to get
# the system's updates.
target_link_libraries(cordon cli providers -static-libstdc++ -static-libgcc)
target_compile_definitions(cordon PRIVATE CORDON_VERSION="${PROJECT_VERSION}")
