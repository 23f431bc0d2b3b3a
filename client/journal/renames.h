// renameat2's two modes, also where the file system lacks them, as NFS and most of FUSE do. Each call returns
// as a system call does.
#pragma once

#include <string>
#include <vector>

namespace cordon::client {

struct Place {
  int folder;
  std::string name;
};

int RenameIfVacant(const Place& from, const Place& to);
// Where it takes three steps, the file waits beside the slot meanwhile.
int ExchangeFiles(const Place& file, const Place& slot);

// The slots in a folder whose exchange was cut off.
std::vector<std::string> InterruptedExchanges(int slots);
// Leaves the two as they were before the exchange, or as they would be after it.
int MendExchange(const Place& file, const Place& slot);

}  // namespace cordon::client
