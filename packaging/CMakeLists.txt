include(GNUInstallDirs)

# They find one another beside themselves, so the command on the PATH is a link.
install(TARGETS cordon cordon-gateway cordon-init cordon-inspector cordon-launcher cordon-netplane cordon-supervisor
        DESTINATION lib/cordon)
file(CREATE_LINK ../lib/cordon/cordon ${CMAKE_CURRENT_BINARY_DIR}/cordon SYMBOLIC)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/cordon TYPE BIN)
install(PROGRAMS host-setup DESTINATION lib/cordon)
install(FILES cordon.apparmor DESTINATION lib/cordon RENAME apparmor)
install(FILES cordon.cil DESTINATION lib/cordon)

# The prefix is known only when installing.
foreach(unit cordon-netplane.service cordon-launcher.service cordon-server.service cordon-telemetry@.service)
  install(CODE "
    set(programs \"\${CMAKE_INSTALL_PREFIX}/lib/cordon\")
    string(REGEX REPLACE \"^.*/_CPack_Packages/.*\" /usr/lib/cordon programs \"\${programs}\")
    configure_file(\"${CMAKE_CURRENT_SOURCE_DIR}/${unit}.in\" \"${CMAKE_CURRENT_BINARY_DIR}/${unit}\" @ONLY)")
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${unit} DESTINATION lib/systemd/system)
endforeach()

install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY
  COMMAND python3 \"${CMAKE_CURRENT_SOURCE_DIR}/manual.py\" \"${CMAKE_CURRENT_BINARY_DIR}/man1\"
          ${CMAKE_CROSSCOMPILING_EMULATOR} \"$<TARGET_FILE:cordon>\")")
install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/man1 TYPE MAN)
install(FILES cordon.sysusers DESTINATION lib/sysusers.d RENAME cordon.conf)
install(FILES cordon.bash DESTINATION share/bash-completion/completions RENAME cordon)
install(FILES cordon.zsh DESTINATION share/zsh/vendor-completions RENAME _cordon)
install(DIRECTORY ../docs ../examples TYPE DOC)
install(FILES ../README.md ../CHANGELOG.md ../LICENSE TYPE DOC)
# Where the manual's links lead.
install(DIRECTORY kubernetes/chart DESTINATION ${CMAKE_INSTALL_DOCDIR}/packaging/kubernetes)
install(FILES cordon.apparmor cordon.cil cordon.nomad.hcl DESTINATION ${CMAKE_INSTALL_DOCDIR}/packaging)
install(DIRECTORY ../client/policy/prices DESTINATION ${CMAKE_INSTALL_DOCDIR}/client/policy)
install(FILES ../common/llm/allowlists.txt DESTINATION ${CMAKE_INSTALL_DOCDIR}/common/llm)
install(FILES ../LICENSE TYPE DOC RENAME copyright)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Cordon project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Sandbox for AI agents")
set(CPACK_PACKAGE_DESCRIPTION "Runs a coding agent in gVisor, without your keys, your machine or your network.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, e2fsprogs, git (>= 1:2.38), passwd, runsc (>= 0.0~20240729)")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "skopeo, squashfs-tools, umoci")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bpftool, crun, nftables")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/postinst ${CMAKE_CURRENT_SOURCE_DIR}/prerm)
include(CPack)
