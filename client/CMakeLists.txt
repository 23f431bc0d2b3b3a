cordon_library(client host image workspace policy session PUBLIC host http ${re2})

foreach(data prices.toml schema.json)
  file(READ policy/${data} text)
  file(CONFIGURE OUTPUT ${data}.inc CONTENT "R\"data(@text@)data\"" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS policy/${data})
endforeach()
target_include_directories(client PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
