cordon_library(client_files host git image workspace changes PUBLIC host http)
cordon_library(client credentials packages policy session PUBLIC client_files ${re2} ${yaml})
# Only the work on files is hot, and every run maps the code of the rest.
target_compile_options(client PRIVATE $<${optimised}:-Os>)

foreach(data policy/prices.toml workspace/protected_files.txt)
  file(READ ${data} text)
  cmake_path(GET data FILENAME name)
  file(CONFIGURE OUTPUT ${name}.inc CONTENT "R\"data(@text@)data\"" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${data})
endforeach()
target_include_directories(client_files PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
