#include "netplane/server.h"

int main(int argc, char** argv) {
  return cordon::DaemonMain(cordon::kNetplane, {argv, argv + argc}, cordon::netplane::Serve);
}
