#include "client/journal/renames.h"

#include <unistd.h>

#include <cstdio>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/sys/files.h"

namespace cordon::client {
namespace {

constexpr std::string_view kWaitingSuffix = ".waiting";

Place WaitingPlace(const Place& slot) { return {slot.folder, slot.name + std::string(kWaitingSuffix)}; }

int RenameWithFlags(const Place& from, const Place& to, unsigned flags) {
  return renameat2(from.folder, from.name.c_str(), to.folder, to.name.c_str(), flags);
}

}  // namespace

int RenameIfVacant(const Place& from, const Place& to) {
  if (const int result = RenameWithFlags(from, to, RENAME_NOREPLACE); result == 0 || errno != EINVAL)
    return result;
  // Opening the folder has NFS ask its server what other machines have put there.
  const Fd refreshed(openat(to.folder, ".", O_RDONLY | O_CLOEXEC));
  if (!StatusAt(to.folder, to.name)) return RenameWithFlags(from, to, 0);
  errno = EEXIST;
  return -1;
}

int ExchangeFiles(const Place& file, const Place& slot) {
  if (const int result = RenameWithFlags(file, slot, RENAME_EXCHANGE); result == 0 || errno != EINVAL)
    return result;
  if (RenameWithFlags(file, WaitingPlace(slot), 0) < 0 || RenameIfVacant(slot, file) < 0) return -1;
  return RenameWithFlags(WaitingPlace(slot), slot, 0);
}

std::vector<std::string> InterruptedExchanges(int slots) {
  std::vector<std::string> names;
  for (const FolderEntry& entry : ListFolder(slots)) {
    if (entry.name.ends_with(kWaitingSuffix))
      names.push_back(entry.name.substr(0, entry.name.size() - kWaitingSuffix.size()));
  }
  return names;
}

int MendExchange(const Place& file, const Place& slot) {
  const Place waiting = WaitingPlace(slot);
  if (!StatusAt(slot.folder, slot.name)) return RenameWithFlags(waiting, slot, 0);
  if (!StatusAt(file.folder, file.name)) return RenameIfVacant(waiting, file);
  // Something has made the file again since, and only the user can tell which version they want.
  return RenameIfVacant(waiting, {file.folder, fmt::format("{}.before-apply-{}", file.name, RandomHex(2))});
}

}  // namespace cordon::client
