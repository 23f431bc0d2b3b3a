#pragma once

#include <string>

#include "common/base/describe.h"

namespace cordon::client {

// What a reference stood for when a run opened it. A tag or a file may come to hold another image, which
// the run's saved system and memory would not fit. This is a stored format.
struct PinnedImage {
  std::string reference;
  std::string digest;  // In hex. A plain folder has none.
};
CORDON_FIELDS(PinnedImage, reference, digest)

}  // namespace cordon::client
