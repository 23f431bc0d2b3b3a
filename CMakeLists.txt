cmake_minimum_required(VERSION 3.25)
project(cordon VERSION 0.2.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Most of the time to compile or lint a file goes on its headers, so files are taken a few at a time.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)

set(optimised $<NOT:$<CONFIG:Debug>>)
add_compile_options(
  $<${optimised}:-O2> -Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion -Wno-missing-field-initializers -Werror
  -Wno-subobject-linkage  # Raised for every local type in a file that a unity build includes.
  -Wno-mismatched-new-delete  # GCC 12 misreads Asio's coroutine frames once it inlines their allocator.
  -Wno-restrict  # GCC 12 misreads std::string's operator+ (GCC bug 105329).
  -fPIE -fstack-protector-strong -fstack-clash-protection -fcf-protection -ffunction-sections -fdata-sections)
add_compile_definitions($<${optimised}:_FORTIFY_SOURCE=3> _GLIBCXX_ASSERTIONS)
add_link_options(-pie LINKER:-z,relro,-z,now,-z,pack-relative-relocs,--as-needed,--gc-sections)
include_directories(${PROJECT_SOURCE_DIR})

set(Boost_USE_STATIC_LIBS ON)
find_package(Boost 1.81 REQUIRED CONFIG COMPONENTS json)
find_package(fmt REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(simdjson REQUIRED)
find_package(tomlplusplus REQUIRED)  # Only its headers are used.
find_package(ZLIB REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libbpf REQUIRED IMPORTED_TARGET libbpf>=1.1)
pkg_check_modules(netlink REQUIRED IMPORTED_TARGET libmnl libnftnl)
pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)
pkg_check_modules(ldns REQUIRED IMPORTED_TARGET ldns)
pkg_check_modules(nghttp2 REQUIRED IMPORTED_TARGET libnghttp2>=1.47)
find_library(re2 libre2.a REQUIRED)
find_library(yaml libyaml.a REQUIRED)

# A library of every source in the folders, apart from a main.cpp: cordon_library(NAME FOLDER… PUBLIC LIBRARY…)
function(cordon_library name)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" PUBLIC)
  list(TRANSFORM given_UNPARSED_ARGUMENTS APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${given_PUBLIC})
endfunction()

add_subdirectory(common)
add_subdirectory(bpf)
add_subdirectory(netplane)
add_subdirectory(gateway)
add_subdirectory(init)
add_subdirectory(launcher)
add_subdirectory(client)
add_subdirectory(cli)
add_subdirectory(packaging)
add_subdirectory(tests EXCLUDE_FROM_ALL)
