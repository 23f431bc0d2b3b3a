#include "client/host/tools.h"

#include <unistd.h>

#include "cli/tty/output.h"
#include "common/base/error.h"
#include "common/host/requirements.h"
#include "common/sys/process.h"

namespace cordon::cli {

Program CallersProgram(const std::string& name, std::vector<std::string> arguments,
                       std::string_view purpose) {
  const auto path = name.contains('/') ? fs::absolute(name) : host::FindProgram(name, Environment("PATH"));
  if (!path) {
    Fail("cannot {}: \"{}\" is not on your PATH; {}", purpose, name,
         name.contains(' ') ? "each word of a command is an item of its own" : "install it");
  }
  Program program{*path, std::move(arguments)};
  for (char** variable = environ; *variable; ++variable) program.environment.emplace_back(*variable);
  return program;
}

std::string RunAsCaller(const std::string& name, std::vector<std::string> arguments,
                        const ToolOptions& options) {
  Pipe output = MakePipe();
  Program program = CallersProgram(name, std::move(arguments), options.purpose);
  program.descriptors = {kDevNull, *output.write, options.quiet ? kDevNull : STDERR_FILENO};
  if (!options.folder.empty())
    program.prepare = [&] { Check(chdir(options.folder.c_str()), "enter {}", options.folder); };
  Process command = Spawn(program);
  output.write = {};
  std::string printed = ReadAll(*output.read, "the output of " + name, options.limit);
  if (const int status = command.Wait())
    Fail("cannot {}: {} ended with status {}", options.purpose, name, status);
  return printed;
}

}  // namespace cordon::cli
