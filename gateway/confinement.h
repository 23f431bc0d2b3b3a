#pragma once

namespace cordon::gateway {

// Gives up, for good, all that relaying does not need. Call it before there is a secret or a second thread.
void Confine();

}  // namespace cordon::gateway
