#pragma once

#include <string_view>
#include <vector>

#include "common/base/java_key_store.h"
#include "common/sys/fd.h"

namespace cordon::init {

// The system's own store of certificates. It lies in the read-only root, so each of its bundles is covered
// with a copy. That is slow, and a warm sandbox does it ahead; adding the run's CA later is quick.
class TrustStore {
 public:
  // Needs the capability to mount. On a root that `is_writable`, the bundles themselves are changed.
  explicit TrustStore(bool is_writable);

  void Add(std::string_view certificates);

 private:
  void AddForJava(std::string_view certificates);

  std::vector<Fd> copies_;
  Fd java_file_;
  JavaKeyStore java_;
  off_t java_end_ = 0;  // Of its entries.
};

}  // namespace cordon::init
