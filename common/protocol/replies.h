#pragma once

#include <string>
#include <variant>

#include <boost/json/fwd.hpp>

#include "common/protocol/control.h"
#include "common/protocol/gateway.h"
#include "common/protocol/init.h"
#include "common/protocol/netplane.h"
#include "common/protocol/run.h"
#include "common/stored/changes.h"

namespace cordon {

struct Ok {};
CORDON_FIELDS(Ok)

struct Failure {
  std::string message;
};
CORDON_FIELDS(Failure, message)

using Message =
    std::variant<Ok, Failure, LeaseRequest, LeaseGranted, LeaseResume, ArmTripwire, Tripped, PacketDropped,
                 DropsQuery, Drops, Wiring, NetworkQuery, NetworkStatus, RunRequest, SandboxReady,
                 StartCommand, SignalCommand, CommandSuspended, Refusal, RunEnded, ListRequest, RunInfo,
                 RunList, KillRequest, ProbeGateway, CommandExited, GatewaySetup, GatewaySecrets, LlmCall,
                 GitPush, GitTokenRequest, GitToken, OpenDirect, Access, Splice, GatewayReady, Grant,
                 CoverList, StopRun, RunStatus, ExecRequest, ExecReady, StoredQuery, StoredRuns, OpenStored,
                 Unsettled, RemoveStored, KeyQuery, MetricsQuery, Document, Shutdown, Furnish, Changes>;

std::string Encode(const Message& message);
boost::json::object FieldsOf(const Message& message);
// From a record's first line.
Policy PolicyFrom(const boost::json::value& fields);
Message Decode(std::string_view bytes);

}  // namespace cordon
