cmake_minimum_required(VERSION 3.22)
project(cordon VERSION 0.1.0 LANGUAGES C)

option(CORDON_WERROR "Treat warnings as errors" OFF)
option(CORDON_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(CORDON_FUZZ "Build the fuzzers; needs Clang, and implies CORDON_SANITIZE" OFF)
include(CTest)

if(CORDON_FUZZ)
  set(CORDON_SANITIZE ON)
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The executables find each other by standing in one directory.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_search_module(MSGPACK REQUIRED IMPORTED_TARGET msgpack-c msgpack)
# Debian 13's msgpack-c.pc has a relative directory in it, which CMake refuses.
list(FILTER MSGPACK_INCLUDE_DIRS INCLUDE REGEX "^/")
set_target_properties(PkgConfig::MSGPACK PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${MSGPACK_INCLUDE_DIRS}")
pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET libseccomp>=2.5)
pkg_check_modules(CAP REQUIRED IMPORTED_TARGET libcap)
pkg_check_modules(EVENT REQUIRED IMPORTED_TARGET libevent_core)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(NETTLE REQUIRED IMPORTED_TARGET nettle)
pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-0.1)
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd)
pkg_check_modules(GNUTLS REQUIRED IMPORTED_TARGET gnutls)
find_library(LLHTTP_LIBRARY llhttp)
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl)
pkg_check_modules(ARCHIVE REQUIRED IMPORTED_TARGET libarchive)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)

# Warnings and hardening. tests/system/test_build.py reads the result back from the executables.
include(CheckCCompilerFlag)
include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE CORDON_VERSION="${PROJECT_VERSION}")
add_compile_options(
  -Wall -Wextra -Wconversion -Wshadow -Wformat=2 -Wvla -Wswitch-enum -Wimplicit-fallthrough
  -Wstrict-prototypes -Wmissing-prototypes -Wcast-qual
  -fPIE -fstack-protector-strong -ffunction-sections -fdata-sections
  $<$<BOOL:${CORDON_WERROR}>:-Werror>)
# Clang only warns about a flag that is for another processor.
set(CMAKE_REQUIRED_FLAGS -Werror)
# Messages are cut to fit on purpose, and tables leave out the members that they do not use.
foreach(flag -Wno-format-truncation -Wno-missing-field-initializers -fstack-clash-protection
             -ftrivial-auto-var-init=zero -fcf-protection -mbranch-protection=standard)
  string(MAKE_C_IDENTIFIER "HAS${flag}" is_supported)
  check_c_compiler_flag(${flag} ${is_supported})
  if(${is_supported})
    add_compile_options(${flag})
  endif()
endforeach()
unset(CMAKE_REQUIRED_FLAGS)
if(NOT CORDON_SANITIZE)
  add_compile_options("$<$<NOT:$<CONFIG:Debug>>:-U_FORTIFY_SOURCE;-D_FORTIFY_SOURCE=3>")
endif()
add_link_options(LINKER:-z,relro,-z,now,-z,noexecstack,--as-needed,--gc-sections)

add_library(dynamic INTERFACE)
add_library(static INTERFACE)
target_link_options(dynamic INTERFACE -pie)
target_link_options(static INTERFACE -static-pie)
if(CORDON_SANITIZE)
  # Less optimization builds sooner, and leaves more for the sanitizers to see.
  add_compile_options(-O1)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  target_compile_options(dynamic INTERFACE ${sanitizers})
  target_link_options(dynamic INTERFACE ${sanitizers})
  # AddressSanitizer cannot be linked statically; the unit tests bring it to the runner's code.
  target_compile_options(static INTERFACE -fsanitize=undefined -fsanitize-undefined-trap-on-error)
endif()
if(CORDON_FUZZ)
  target_compile_options(dynamic INTERFACE -fsanitize=fuzzer-no-link)
endif()

# Each role is an archive and a main(), so an executable or a test links only what it calls.
function(add_role name linkage)
  list(TRANSFORM ARGN APPEND /*.c OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  list(FILTER sources EXCLUDE REGEX "/main\\.c$")
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${linkage})
endfunction()

add_role(common dynamic common/base common/net common/wire)
target_link_libraries(common PUBLIC
  PkgConfig::MSGPACK PkgConfig::SECCOMP PkgConfig::CAP PkgConfig::EVENT)

add_role(http dynamic common/http)
target_link_libraries(http PUBLIC common)
if(LLHTTP_LIBRARY)
  target_link_libraries(http PUBLIC ${LLHTTP_LIBRARY})
else()
  # Debian 12 and Ubuntu 24.04 have only its sources, in node-llhttp.
  find_path(LLHTTP_SOURCES llhttp.c PATHS /usr/share/llhttp NO_CMAKE_FIND_ROOT_PATH REQUIRED)
  add_library(llhttp STATIC ${LLHTTP_SOURCES}/llhttp.c ${LLHTTP_SOURCES}/api.c ${LLHTTP_SOURCES}/http.c)
  target_include_directories(llhttp SYSTEM PUBLIC ${LLHTTP_SOURCES}/../include/llhttp)
  target_compile_options(llhttp PRIVATE -w)
  target_link_libraries(llhttp PUBLIC dynamic)
  target_link_libraries(http PUBLIC llhttp)
endif()

add_role(policy dynamic broker/policy)
target_link_libraries(policy PUBLIC common PkgConfig::YAML PkgConfig::SODIUM)

# add_program(ROLE EXECUTABLE FOLDER LIBRARY...)
function(add_program role name folder)
  add_role(${role} dynamic ${folder} ${folder}/*)
  target_link_libraries(${role} PUBLIC ${ARGN} Threads::Threads)
  add_executable(${name} ${folder}/main.c)
  target_link_libraries(${name} ${role})
  set_target_properties(${role} PROPERTIES MAIN ${PROJECT_SOURCE_DIR}/${folder}/main.c)
endfunction()

add_program(setup cordon-setup broker/setup policy PkgConfig::JANSSON)
add_program(monitor cordon-broker broker/monitor policy)
add_program(core cordon-core broker/core policy filters PkgConfig::JANSSON)
add_program(store cordon-store broker/store common filters PkgConfig::JANSSON)
add_program(proxy cordon-proxy proxy common filters http PkgConfig::GNUTLS)
add_program(images cordon-image images common filters
  PkgConfig::ARCHIVE PkgConfig::GNUTLS PkgConfig::JANSSON PkgConfig::SODIUM)
set(SERVICES cordon-image cordon-setup cordon-broker cordon-core cordon-store cordon-proxy cordon-supervisor)

# Each backend's launcher takes from this archive only what its driver calls.
add_role(launch dynamic broker/launch broker/launch/*)
target_link_libraries(launch PUBLIC common filters PkgConfig::JANSSON PkgConfig::SODIUM PkgConfig::NETTLE)

function(link_as_launcher name)
  if(CORDON_SANITIZE)
    target_link_libraries(${name} launch)
  else()
    # Only the archives are named, since the roles would bring their shared libraries along.
    add_dependencies(${name} launch)
    target_link_libraries(${name} static $<TARGET_FILE:launch> $<TARGET_FILE:common> filters
      ${MSGPACK_STATIC_LDFLAGS} ${CAP_STATIC_LDFLAGS} ${JANSSON_STATIC_LDFLAGS} ${SODIUM_STATIC_LDFLAGS}
      ${NETTLE_STATIC_LDFLAGS})
  endif()
endfunction()

foreach(backend local docker vm kubernetes container ssh)
  add_executable(cordon-launch-${backend} broker/launch/main.c)
  target_compile_definitions(cordon-launch-${backend} PRIVATE DRIVER=${backend}_driver)
  link_as_launcher(cordon-launch-${backend})
  list(APPEND LAUNCHERS cordon-launch-${backend})
endforeach()
# A VM's first process has to be static, so a sanitized build has no vm backend.
if(NOT CORDON_SANITIZE)
  add_executable(cordon-init broker/launch/init/main.c)
  target_link_options(cordon-init PRIVATE LINKER:--strip-debug)
  link_as_launcher(cordon-init)
  add_dependencies(cordon-launch-vm cordon-init)
endif()
configure_file(packaging/cordon-vm-image bin/cordon-vm-image COPYONLY)

# What the assembler builds into the supervisor.
add_custom_command(OUTPUT probe.tar DEPENDS cordon-probe
  COMMAND ${CMAKE_COMMAND} -E tar cf ../probe.tar --format=gnutar --mtime=2000-01-01 cordon-probe
  WORKING_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
file(GLOB assets CONFIGURE_DEPENDS supervisor/console/* supervisor/api/openapi.json)
set_source_files_properties(supervisor/api/assets.c PROPERTIES
  OBJECT_DEPENDS "${assets};${PROJECT_BINARY_DIR}/probe.tar"
  INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR})

set_source_files_properties(supervisor/terminal/terminal.c PROPERTIES
  OBJECT_DEPENDS ${PROJECT_SOURCE_DIR}/supervisor/terminal/openapi.json)

add_program(supervisor cordon-supervisor supervisor common filters http
  PkgConfig::MICROHTTPD PkgConfig::GNUTLS PkgConfig::JANSSON PkgConfig::SODIUM PkgConfig::ZLIB)

add_role(cli dynamic cli cli/ci cli/doctor cli/verify)
target_link_libraries(cli PUBLIC
  common PkgConfig::CURL PkgConfig::ARCHIVE PkgConfig::JANSSON PkgConfig::SODIUM Threads::Threads)
add_executable(cordon cli/main.c)
target_link_libraries(cordon cli)

add_executable(write-filters common/filters/main.c common/filters/services.c)
target_link_libraries(write-filters common)
set_target_properties(write-filters PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_custom_command(OUTPUT filters.c COMMAND write-filters filters.c DEPENDS write-filters)
add_library(filters STATIC ${PROJECT_BINARY_DIR}/filters.c)

# The runner is static, so that it runs in any image.
add_role(runner static runner runner/confine runner/jobs runner/files runner/tools runner/reset
  runner/net runner/deploy runner/pod runner/cells
  common/base common/net common/wire)
set_source_files_properties(runner/cells/cell.c PROPERTIES
  OBJECT_DEPENDS ${PROJECT_SOURCE_DIR}/runner/cells/bridge.py)
# Of libarchive it takes only the reader of tar, so not all that pkg-config lists is needed.
set(TAR_LIBRARIES ${ARCHIVE_LDFLAGS} -lz -lbz2 -llzma -lzstd)
target_link_libraries(runner PUBLIC filters
  ${MSGPACK_STATIC_LDFLAGS} ${CAP_STATIC_LDFLAGS} ${PCRE2_STATIC_LDFLAGS} ${TAR_LIBRARIES})
set_target_properties(runner PROPERTIES MAIN ${PROJECT_SOURCE_DIR}/runner/main.c)
add_executable(cordon-runner runner/main.c)
target_link_libraries(cordon-runner runner)
# Sandboxes run it as other users, whatever the builder's umask.
add_custom_command(TARGET cordon-runner POST_BUILD COMMAND chmod 755 $<TARGET_FILE:cordon-runner>)
# Its image, for a cluster's nodes.
add_custom_command(OUTPUT cordon-runner.tar DEPENDS cordon-runner packaging/kubernetes/make-image
  COMMAND ${CMAKE_COMMAND} -E env STRIP=${CMAKE_STRIP} ${PROJECT_SOURCE_DIR}/packaging/kubernetes/make-image
    runner ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${PROJECT_VERSION} cordon-runner.tar)
add_custom_target(runner-image ALL DEPENDS cordon-runner.tar)

# So is the job that `cordon verify` runs.
add_role(attempts static cli/probe common/base common/net)
add_executable(cordon-probe cli/probe/main.c)
target_link_libraries(cordon-probe attempts)
# It has to fit into the smallest /tmp that a profile can have.
target_link_options(cordon-probe PRIVATE LINKER:--strip-debug)

add_custom_target(product
  DEPENDS cordon ${SERVICES} ${LAUNCHERS} cordon-runner cordon-probe runner-image)

function(write_apparmor_profile file PROFILE_NAME LAUNCHER_PATH)
  configure_file(packaging/cordon.apparmor.in ${file} @ONLY)
endfunction()
# The last two may start a rootless Podman.
set(with_namespaces "cordon-{image,launch-local,launch-vm,launch-docker,launch-container}")
write_apparmor_profile(bin/cordon.apparmor cordon-launcher ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${with_namespaces})
write_apparmor_profile(share/installed.apparmor cordon-launcher-installed
  "/usr{,/local}/{bin,libexec/cordon}/${with_namespaces}")

include(packaging/install.cmake)

if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
