# The product's own code with one protection cut out by the linker, for tests/faults/test_verify.py.
function(add_weakened name role wrapped)
  get_target_property(main ${role} MAIN)
  add_executable(${name} ${main} ${ARGN})
  target_link_libraries(${name} ${role})
  list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
  target_link_options(${name} PRIVATE ${wrapped})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

add_weakened(runner-lying runner attest_observe lying.c)
add_weakened(runner-unfiltered runner "attest_observe;syscalls_confine" lying.c unconfined.c)
add_weakened(runner-patient runner calls_receive patient.c)
add_weakened(runner-sparing runner marker_kill sparing.c)
add_weakened(runner-no-socket-filter runner "socket_filter_start;setrlimit" no_socket_filter.c)
add_weakened(supervisor-unfiltered supervisor service_confine unfiltered.c)
add_weakened(supervisor-rooted supervisor chroot rooted.c)
add_weakened(supervisor-forgetful supervisor confine_supervisor forgetful.c)

# For tests/system/test_writable_root.py.
add_executable(launcher-careless ${PROJECT_SOURCE_DIR}/broker/launch/main.c careless.c)
target_compile_definitions(launcher-careless PRIVATE DRIVER=local_driver)
target_link_libraries(launcher-careless launch)
target_link_options(launcher-careless PRIVATE
  LINKER:--wrap=layout_build,--wrap=capabilities_hand_on,--wrap=scratch_options,--wrap=userns_map)
set_target_properties(launcher-careless PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
