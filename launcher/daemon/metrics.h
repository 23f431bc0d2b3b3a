#pragma once

#include "launcher/host/context.h"

namespace cordon::launcher {

// In Prometheus's text format. It tells nothing of any one run or user.
std::string Metrics(const Context& context);

// Listens on ADDRESS:PORT.
Fd ListenForScrapes(const Origin& origin);
// Answers any request on the connection with the metrics.
void AnswerScrape(const Context& context, Fd connection);

}  // namespace cordon::launcher
