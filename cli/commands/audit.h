#pragma once

#include "common/base/json.h"
#include "common/host/instance.h"
#include "common/protocol/messages.h"

namespace cordon::cli {

// The file of a stored run's record or log. No descriptor if it has none.
Fd OpenStoredFile(const Instance& instance, const std::string& run, OpenStored::Part part);
std::vector<json::value> ReadRecord(const Instance& instance, const std::string& run);

// One line of a record, for a person.
std::string DescribeEvent(const json::value& line);

// For both, `run` may be the path of a record instead.
void PrintAudit(const Instance& instance, const std::string& run, bool follow, bool json);
// Returns whether the record is sound. Without `key_file`, it must be this host's.
bool VerifyAudit(const Instance& instance, const std::string& run, const std::string& key_file, bool json);

}  // namespace cordon::cli
