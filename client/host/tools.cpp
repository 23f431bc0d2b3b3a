#include "client/host/tools.h"

#include <unistd.h>

#include "common/base/error.h"
#include "common/host/requirements.h"
#include "common/sys/process.h"

namespace cordon::client {

Program CallersProgram(const Environment& environment, const std::string& name,
                       std::vector<std::string> arguments, std::string_view purpose) {
  const auto path =
      name.contains('/') ? environment.Absolute(name) : host::FindProgram(name, environment.Get("PATH"));
  if (!path) {
    Fail("cannot {}: \"{}\" is not on your PATH; {}", purpose, name,
         name.contains(' ') ? "each word of a command is an item of its own" : "install it");
  }
  Program program{*path, std::move(arguments)};
  for (const auto& [variable, value] : environment.variables)
    program.environment.push_back(variable + "=" + value);
  return program;
}

std::string RunAsCaller(const Environment& environment, const std::string& name,
                        std::vector<std::string> arguments, const ToolOptions& options) {
  Pipe output = MakePipe();
  Program program = CallersProgram(environment, name, std::move(arguments), options.purpose);
  program.descriptors = {kDevNull, *output.write, options.quiet ? kDevNull : environment.tool_errors};
  const std::string folder = options.folder.empty() ? environment.folder.native() : options.folder;
  // A caller may stand in a folder that is closed to them, as after sudo -u.
  program.prepare = [&] {
    Check(chdir(access(folder.c_str(), X_OK) == 0 ? folder.c_str() : "/"), "enter {}", folder);
  };
  Process command = Spawn(program);
  output.write = {};
  std::string printed = ReadAll(*output.read, "the output of " + name, options.limit);
  if (const int status = command.Wait())
    Fail("cannot {}: {} ended with status {}", options.purpose, name, status);
  return printed;
}

}  // namespace cordon::client
