cordon_library(client host image workspace policy session PUBLIC host http ${re2})

file(READ policy/prices.toml text)
file(CONFIGURE OUTPUT prices.toml.inc CONTENT "R\"data(@text@)data\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS policy/prices.toml)
target_include_directories(client PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
