// The sandbox's files, with the rights of whom each request is for.
#pragma once

#include "init/envd/users.h"

namespace cordon::envd {

// An EntryInfo of E2B's filesystem.proto. Throws if there is no such file.
json::object DescribeEntry(const fs::path& path);
// Throws unless it is one.
fs::path RequireFolder(const fs::path& path);

void Stat(Call& call);
void MakeDir(Call& call);
void Move(Call& call);
void ListDir(Call& call);
void Remove(Call& call);
void Download(Call& call);
void Upload(Call& call);

}  // namespace cordon::envd
