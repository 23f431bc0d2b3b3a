#include "launcher/daemon/fork_server.h"

int main(int argc, char** argv) {
  return cordon::DaemonMain(cordon::kLauncher, {argv, argv + argc}, cordon::launcher::Serve);
}
