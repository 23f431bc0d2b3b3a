// Each reads the caller's own configuration of one package manager, allows its registries, and writes the
// configuration for inside. A project's configuration is not read: an agent could have written it.
#pragma once

#include "client/packages/registries.h"

namespace cordon::client {

// npm's registries serve Yarn, pnpm, Bun and Deno too. The next three add what their own files say.
void SetUpNpm(Registries& registries);
void SetUpPnpm(Registries& registries);
void SetUpYarn(Registries& registries);
void SetUpBun(Registries& registries);

// pip's indexes serve uv too, unless that is set up after it.
void SetUpPip(Registries& registries);
void SetUpUv(Registries& registries);
void SetUpConda(Registries& registries);

void SetUpApt(Registries& registries);
void SetUpCargo(Registries& registries);
void SetUpGem(Registries& registries);
void SetUpGo(Registries& registries);
void SetUpMaven(Registries& registries);

}  // namespace cordon::client
