#include "init/git_ssh.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "common/base/error.h"
#include "common/base/owned.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/net/ipv4.h"
#include "common/sys/process.h"

namespace cordon::init {
namespace {

constexpr const char* kOptionsOfOpenSsh =
    "+46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:";

// The query that tells the gateway what git wants. Empty if it gave no host and command.
std::string QueryFor(const std::vector<char*>& argv) {
  const int count = static_cast<int>(argv.size() - 1);
  std::string port;
  opterr = 0;
  for (int option = 0; (option = getopt(count, argv.data(), kOptionsOfOpenSsh)) != -1;) {
    if (option == 'p') port = optarg;
  }
  if (count - optind < 2) return "";
  const std::string_view destination = argv[optind];
  const char* protocol = std::getenv("GIT_PROTOCOL");
  return fmt::format("host={}&port={}&command={}&protocol={}",
                     PercentEncoded(destination.substr(destination.rfind('@') + 1)), PercentEncoded(port),
                     PercentEncoded(Join({argv.begin() + optind + 1, argv.end() - 1}, " ")),
                     PercentEncoded(protocol ? protocol : ""));
}

Fd ConnectTo(const std::string& gateway) {
  const auto parts = Split(gateway, ':');
  const sockaddr_in address{
      AF_INET, htons(ParsePort(parts.at(1))), {htonl(Ipv4Range::Parse(parts[0]).first)}};
  Fd connection(Check(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket"));
  Check(connect(*connection, reinterpret_cast<const sockaddr*>(&address), sizeof address),
        "reach the gateway");
  return connection;
}

// Reads no further than the head.
std::string ReadStatus(int connection) {
  std::string head;
  for (char byte = 0; !head.ends_with("\r\n\r\n"); head += byte) {
    if (read(connection, &byte, 1) != 1) Fail(Code::kPeerGone, "the gateway closed the connection");
  }
  return std::string(Split(head, ' ').at(1));
}

void CopyToEnd(int from, int to) {
  std::string buffer(64 * kKiB, '\0');
  while (const auto size = Check(read(from, buffer.data(), buffer.size()), "read git's data"))
    WriteAll(to, {buffer.data(), static_cast<size_t>(size)}, "git's data");
}

}  // namespace

int RunAsGitsSsh(const std::string& gateway, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "ssh");
  const auto argv = Pointers(arguments);
  const Fd connection = ConnectTo(gateway);
  WriteAll(*connection, fmt::format("GET /git/ssh?{} HTTP/1.0\r\n\r\n", QueryFor(argv)), "to the gateway");
  const std::string status = ReadStatus(*connection);
  if (status == "404") Check(execvp(argv[0], argv.data()), "run ssh");
  if (status != "101") {
    CopyToEnd(*connection, status == "200" ? STDOUT_FILENO : STDERR_FILENO);
    return status == "200" ? 0 : 255;
  }
  // Not a Process, as gVisor may have no pidfd.
  const pid_t sender = Check(fork(), "start a process");
  if (sender == 0) {
    BestEffort([&] { CopyToEnd(STDIN_FILENO, *connection); });
    shutdown(*connection, SHUT_WR);
    _exit(0);
  }
  const OnExit end([&] { kill(sender, SIGKILL); });
  CopyToEnd(*connection, STDOUT_FILENO);
  return 0;
}

}  // namespace cordon::init
