#include "init/trust_store.h"

#include <sys/mount.h>
#include <unistd.h>

#include <set>

#include "common/base/error.h"
#include "common/base/units.h"
#include "common/policy/guest.h"
#include "common/sys/files.h"

namespace cordon::init {
namespace {

constexpr const char* kLocalCertificate = "/usr/local/share/ca-certificates/cordon.crt";

Fd Create(const fs::path& path) { return Open(path, O_WRONLY | O_CREAT, 0444); }

void WriteAt(int file, off_t offset, std::string_view bytes) {
  Check(lseek(file, offset, SEEK_SET), "write {}", guest::kTrustedJks);
  WriteAll(file, bytes, guest::kTrustedJks);
}

}  // namespace

TrustStore::TrustStore(bool is_writable) {
  Check(mount("none", guest::kTrustFolder, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755,size=32m"), "mount {}",
        guest::kTrustFolder);
  java_file_ = Create(guest::kTrustedJks);
  java_end_ = std::ssize(java_.Header());
  std::set<fs::path> bundles;  // Several of the names are often links to one file.
  for (const char* name : guest::kTrustBundles) {
    if (std::error_code absent; fs::is_regular_file(name, absent)) bundles.insert(fs::canonical(name));
  }
  for (const fs::path& bundle : bundles) {
    const fs::path copy = fmt::format("{}/{}.pem", guest::kTrustFolder, copies_.size());
    const std::string certificates = ReadFile(bundle, 4 * kMiB) + "\n";
    if (copies_.empty()) AddForJava(certificates);
    WriteAll(*copies_.emplace_back(Create(copy)), certificates, copy.native());
    if (is_writable) {
      copies_.push_back(Open(bundle, O_WRONLY | O_APPEND));
    } else {
      Check(mount(copy.c_str(), bundle.c_str(), nullptr, MS_BIND, nullptr), "cover {}", bundle.native());
    }
  }
  if (copies_.empty()) copies_.push_back(Create(guest::kTrustedPem));
  if (!is_writable) return;
  // Debian's tools make the bundle anew from these.
  fs::create_directories(fs::path(kLocalCertificate).parent_path());
  copies_.push_back(Open(kLocalCertificate, O_WRONLY | O_CREAT | O_TRUNC, 0644));
}

void TrustStore::AddForJava(std::string_view certificates) {
  const std::string entries = java_.Add(certificates);
  WriteAt(*java_file_, java_end_, entries);
  WriteAt(*java_file_, 0, java_.Header());
  java_end_ += static_cast<off_t>(entries.size() - JavaKeyStore::kDigestSize);
}

void TrustStore::Add(std::string_view certificates) {
  if (certificates.empty()) return;
  for (const Fd& copy : copies_) WriteAll(*copy, certificates, "the trust store");
  AddForJava(certificates);
}

}  // namespace cordon::init
