// The commands for this host's daemons.

#include "cli/commands/commands.h"
#include "cli/tty/output.h"
#include "client/host/daemons.h"
#include "client/host/launcher.h"

namespace cordon::cli {

int UpCommand(Arguments& arguments) {
  arguments.Parse();
  client::Up(OwnInstance());
  return 0;
}

int DownCommand(Arguments& arguments) {
  arguments.Parse();
  client::Down(OwnInstance());
  return 0;
}

int MetricsCommand(Arguments& arguments) {
  arguments.Parse();
  Print(client::ResultOf(
            client::AskLauncher<TextReply>(OwnInstance(), client::StartDaemons::kIfRoot, MetricsQuery{}))
            .text);
  return 0;
}

}  // namespace cordon::cli
