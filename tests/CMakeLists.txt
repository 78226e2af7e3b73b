pkg_check_modules(CHECK REQUIRED IMPORTED_TARGET check)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# The runner's own archive is static, and so without AddressSanitizer.
add_role(runner_parts dynamic ../runner/jobs ../runner/files ../runner/tools)

file(GLOB suites CONFIGURE_DEPENDS unit/*_test.c)
foreach(source ${suites})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source} unit/main.c)
  target_link_libraries(${name} broker supervisor cli runner_parts common PkgConfig::CHECK)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS unit)
endforeach()

add_executable(probe tools/probe.c)
target_link_libraries(probe static ${SECCOMP_STATIC_LDFLAGS})
add_executable(inject tools/inject.c)
target_link_libraries(inject PkgConfig::SECCOMP)

find_program(PYTHON python3 HINTS /usr/bin REQUIRED)
add_test(NAME system COMMAND ${PYTHON} -m pytest WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(system PROPERTIES TIMEOUT 3600 ENVIRONMENT CORDON_BUILD=${PROJECT_BINARY_DIR})
add_subdirectory(weakened)
