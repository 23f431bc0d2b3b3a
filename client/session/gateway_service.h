#pragma once

#include <memory>

#include "client/session/github_app.h"
#include "client/session/plan.h"

namespace cordon::client {

// Does for a run's gateway what needs the caller's own rights: it looks up names, opens sockets and runs ssh.
// Token messages go to `mint`, which may be null. It goes on until it is cancelled, which also ends each ssh.
Task<> ServeGateway(const RunPlan& plan, std::shared_ptr<SecretsChannel> gateway, TokenMint* mint,
                    std::function<void(const GatewayReady&)> on_widened,
                    std::function<void(const GatewayMemory&)> on_recalled);

}  // namespace cordon::client
