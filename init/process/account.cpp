#include "init/process/account.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/sys/files.h"

namespace cordon::init {
namespace {

using Row = std::vector<std::string>;

// The C library's own lookups load plugins, which a static program cannot do.
std::vector<Row> ReadTable(const fs::path& file, size_t columns) {
  const std::string text = fs::is_regular_file(file) ? ReadFile(file, 16 * kMiB) : "";
  std::vector<Row> rows;
  for (const std::string_view line : Split(text, '\n')) {
    if (const auto fields = Split(line, ':'); fields.size() == columns)
      rows.emplace_back(fields.begin(), fields.end());
  }
  return rows;
}

const Row* FindRow(const std::vector<Row>& rows, const std::string& name_or_id) {
  const auto found = std::ranges::find_if(
      rows, [&](const Row& row) { return row[0] == name_or_id || row[2] == name_or_id; });
  return found == rows.end() ? nullptr : &*found;
}

uint32_t IdFrom(const std::string& text, std::string_view kind) {
  if (text.empty() || text.size() > 9 || text.find_first_not_of("0123456789") != std::string::npos)
    Fail(Code::kNotFound, "the sandbox has no {} \"{}\"", kind, text);
  return static_cast<uint32_t>(std::stoul(text));
}

}  // namespace

std::map<uint32_t, std::string> NamesById(const std::string& table) {
  std::map<uint32_t, std::string> names;
  for (const Row& row : ReadTable(table, table.ends_with("group") ? 4 : 7))
    names.try_emplace(static_cast<uint32_t>(std::strtoul(row[2].c_str(), nullptr, 10)), row[0]);
  return names;
}

Account Account::Find(const std::string& text) {
  const size_t colon = text.find(':');
  const auto users = ReadTable("/etc/passwd", 7);
  const auto groups = ReadTable("/etc/group", 4);
  Account account{text.substr(0, colon)};
  if (const Row* user = FindRow(users, account.name)) {
    account = {user->at(0), IdFrom(user->at(2), "user"), IdFrom(user->at(3), "group"), {}, user->at(5),
               user->at(6)};
  } else {
    account.uid = account.gid = IdFrom(account.name, "user");
  }
  if (colon != std::string::npos) {
    const Row* group = FindRow(groups, text.substr(colon + 1));
    account.gid = IdFrom(group ? group->at(2) : text.substr(colon + 1), "group");
  }
  account.groups = {account.gid};
  for (const Row& group : groups) {
    if (std::ranges::count(Split(group[3], ','), account.name) > 0)
      account.groups.push_back(IdFrom(group[2], "group"));
  }
  return account;
}

bool Account::Become() const {
  if (uid == getuid() && gid == getgid()) return true;
  return syscall(SYS_setgroups, groups.size(), groups.data()) == 0 &&
         syscall(SYS_setresgid, gid, gid, gid) == 0 && syscall(SYS_setresuid, uid, uid, uid) == 0;
}

}  // namespace cordon::init
