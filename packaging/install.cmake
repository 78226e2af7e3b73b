# `cmake --install` gives a tree that works wherever it is moved, and CPack a .deb of the same.

# The executables find each other by standing in one directory, which bin/cordon links into.
set(programs libexec/cordon)
install(TARGETS cordon ${SERVICES} ${LAUNCHERS} cordon-runner cordon-probe
  DESTINATION ${programs})
if(TARGET cordon-init)
  install(TARGETS cordon-init DESTINATION ${programs})
endif()
install(PROGRAMS packaging/cordon-vm-image DESTINATION ${programs})
file(CREATE_LINK ../${programs}/cordon ${PROJECT_BINARY_DIR}/share/cordon SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/share/cordon DESTINATION bin)

install(FILES packaging/system/cordon.service packaging/system/cordon.socket
  DESTINATION lib/systemd/system)
install(FILES packaging/system/sysusers.conf DESTINATION lib/sysusers.d RENAME cordon.conf)
install(FILES packaging/manual/cordon.1 DESTINATION share/man/man1)
install(FILES packaging/manual/cordon-policy.5 DESTINATION share/man/man5)
install(FILES packaging/completion/cordon.bash DESTINATION share/bash-completion/completions
  RENAME cordon)
# Debian's zsh looks in one of these below /usr, and in the other below /usr/local.
install(FILES packaging/completion/_cordon DESTINATION share/zsh/site-functions)
install(FILES packaging/completion/_cordon DESTINATION share/zsh/vendor-completions)

file(GLOB examples policy/*.yaml packaging/ci/* packaging/*.conf packaging/*.html packaging/*.json)
install(FILES ${examples} packaging/system/logrotate.conf DESTINATION share/cordon)
install(DIRECTORY packaging/e2b DESTINATION share/cordon USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/share/installed.apparmor DESTINATION ${programs}
  RENAME cordon.apparmor)
install(FILES packaging/system/policy.yaml DESTINATION share/cordon RENAME system.yaml)
install(DIRECTORY packaging/kubernetes DESTINATION share/cordon USE_SOURCE_PERMISSIONS)
install(FILES ${PROJECT_BINARY_DIR}/cordon-runner.tar DESTINATION share/cordon/kubernetes)
install(FILES README.md CHANGELOG.md packaging/NOTICES DESTINATION share/doc/cordon)
install(DIRECTORY docs DESTINATION share/doc/cordon)

# A library, and the packages that may have its notice.
set(notices
  "glibc libc6" "gcc libgcc-s1" "jansson libjansson-dev" "libcap libcap-dev"
  "libsodium libsodium-dev" "msgpack-c libmsgpack-c-dev libmsgpack-dev" "pcre2 libpcre2-dev"
  "libarchive libarchive-dev" "zlib zlib1g-dev" "bzip2 libbz2-dev" "xz liblzma-dev"
  "zstd libzstd-dev" "nettle nettle-dev" "llhttp node-llhttp libllhttp-dev")
foreach(notice ${notices})
  separate_arguments(notice)
  list(POP_FRONT notice name)
  list(TRANSFORM notice REPLACE ".+" "/usr/share/doc/\\0")
  find_file(NOTICE_${name} copyright PATHS ${notice} NO_DEFAULT_PATH)
  if(NOTICE_${name})
    file(REAL_PATH ${NOTICE_${name}} source)
    install(FILES ${source} DESTINATION share/doc/cordon/notices RENAME ${name})
  else()
    install(CODE "message(WARNING \"No notice for ${name}; add it before you pass this build on\")")
  endif()
endforeach()
install(FILES /usr/share/common-licenses/LGPL-2.1 DESTINATION share/doc/cordon/notices OPTIONAL)

# Only the package touches /etc.
install(FILES packaging/system/policy.yaml DESTINATION /etc/cordon COMPONENT etc EXCLUDE_FROM_ALL)
install(FILES packaging/system/logrotate.conf DESTINATION /etc/logrotate.d RENAME cordon
  COMPONENT etc EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_INSTALL_CMAKE_PROJECTS
  ${PROJECT_BINARY_DIR} cordon ALL / ${PROJECT_BINARY_DIR} cordon etc /)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Cordon project" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "runs untrusted commands in locked-down sandboxes")
set(CPACK_PACKAGE_DESCRIPTION "Cordon runs an agent's tool calls, CI jobs and a web page's code in
namespaces, containers or VMs, for callers who have no access to Docker.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, e2fsprogs, init-system-helpers, passwd, skopeo")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "logrotate")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "docker.io, git, mmdebstrap, qemu-system-x86")
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA packaging/deb/*)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
