#include "client/bring/scrubber.h"

#include <gtest/gtest.h>

#include "common/base/text.h"

namespace cordon::client {
namespace {

TEST(Scrubber, TakesACredentialOutOfACommandAndLeavesItsShape) {
  for (const auto& [given, scrubbed] : std::initializer_list<std::pair<std::string, std::string>>{
           {R"(echo "Authorization: Bearer abcdefghijkl" >log)", R"(echo "Authorization: Bearer GONE" >log)"},
           {"Authorization: Basic YWxpY2U6cGFzcw==", "Authorization: Basic GONE"},
           {"Bash(PGPASSWORD=hunter2hunter psql:*)", "Bash(PGPASSWORD=GONE psql:*)"},
           {"TOKEN='hunter2hunter' deploy", "TOKEN='GONE' deploy"},
           {"Server=db;Password=hunter2hunter;Port=1", "Server=db;Password=GONE;Port=1"},
           {R"sh(PASSWORD="x7(Qp;9 Lm#2" psql postgres://u:Zk3(9;s7@db/x)sh", R"(PASSWORD="GONE" psql GONE)"},
           {"TOKEN=ab(cd<ef>gh run", "TOKEN=GONE run"},
           {"KEY=$(pass show)", "KEY=$(pass show)"},
           {"postgres://me:pw@db/x?tls=on", "GONE"},
           {"curl -u me:hunter2 https://example.org/a", "curl -u GONE https://example.org/a"},
           {"mysql -pHunter2hunter -print0", "mysql GONE -print0"},
           {"KEY=${KEY} API_KEY=the-real-secret make -j8",
            "KEY=${KEY} API_KEY=cordon_0123456789abcdef make -j8"},
       }) {
    Scrubber scrubber(std::map<std::string, std::string>{{"the-real-secret", "cordon_0123456789abcdef"}});
    EXPECT_EQ(Replaced(scrubber.ScrubCommand(given), "withheld-by-cordon", "GONE"), scrubbed);
  }
}

}  // namespace
}  // namespace cordon::client
