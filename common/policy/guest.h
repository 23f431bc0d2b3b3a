#pragma once

#include <linux/capability.h>
#include <sys/types.h>

#include <array>
#include <cstdint>
#include <utility>

// What the world looks like from inside a sandbox.
namespace cordon::guest {

inline constexpr uid_t kId = 10000;  // The agent's uid and gid.
inline constexpr const char* kUser = "agent";
inline constexpr const char* kHostname = "cordon";
// With this variable, the init starts each command as Apptainer does.
inline constexpr const char* kApptainerVariable = "APPTAINER_CONTAINER";
inline constexpr const char* kHome = "/home/agent";
inline constexpr const char* kWork = "/work";
inline constexpr const char* kInit = "/run/cordon/init";
inline constexpr int kChannelFd = 3;  // The init's channel to the launcher.
// Where the E2B SDKs expect their services.
inline constexpr uint16_t kEnvdPort = 49983;
inline constexpr uint16_t kInterpreterPort = 49999;
// The folders that a run has to itself: the name of each on the scratch disk and in a snapshot, and its path.
inline constexpr std::array<std::pair<const char*, const char*>, 4> kOwnFolders = {
    {{"tmp", "/tmp"}, {"var-tmp", "/var/tmp"}, {"home", kHome}, {"work", kWork}}};
// The repository of a linked worktree or a submodule.
inline constexpr const char* kGitDir = "/run/cordon/git";

// Where distributions keep the certificates that they trust, in one file.
inline constexpr std::array kTrustBundles = {
    "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"};

// The init's copies of that store, with the run's CA.
inline constexpr const char* kTrustFolder = "/run/cordon/trust";
inline constexpr const char* kTrustedPem = "/run/cordon/trust/0.pem";
inline constexpr const char* kTrustedJks = "/run/cordon/trust/java.jks";

// A sandbox boots before its folders are known. They are then mounted below one of these, and the init moves
// them into place. Nothing but the sandbox changes what is below the first, so gVisor may cache it.
inline constexpr const char* kOwnMounts = "/run/cordon/own";
inline constexpr const char* kSharedMounts = "/run/cordon/shared";

// With --root: where the init keeps what changes in the root file system, and where it saves that.
inline constexpr const char* kSystemLayer = "/run/cordon/layer";
inline constexpr const char* kSavedSystem = "/run/cordon/system";
inline constexpr const char* kSystemBase = "/run/cordon/base";  // The files that it has from a snapshot.
inline constexpr const char* kFinalSaveMark = "final";          // A file there, unless the run was cut short.

// Docker's usual capabilities, less those for raw packets and devices.
inline constexpr std::array<std::pair<int, const char*>, 11> kRootsCapabilities = {{
    {CAP_AUDIT_WRITE, "CAP_AUDIT_WRITE"},
    {CAP_CHOWN, "CAP_CHOWN"},
    {CAP_DAC_OVERRIDE, "CAP_DAC_OVERRIDE"},
    {CAP_FOWNER, "CAP_FOWNER"},
    {CAP_FSETID, "CAP_FSETID"},
    {CAP_KILL, "CAP_KILL"},
    {CAP_NET_BIND_SERVICE, "CAP_NET_BIND_SERVICE"},
    {CAP_SETGID, "CAP_SETGID"},
    {CAP_SETPCAP, "CAP_SETPCAP"},
    {CAP_SETUID, "CAP_SETUID"},
    {CAP_SYS_CHROOT, "CAP_SYS_CHROOT"},
}};

}  // namespace cordon::guest
