#include "common/stored/record.h"

#include "client/runs/output_filter.h"
#include "common/base/text.h"
#include "common/host/host_key.h"
#include "tests/fuzz/targets.h"
#include "tests/unit/support.h"

namespace cordon {
namespace {

using State = RecordVerdict::State;

TEST(Records, ChangingAnyOneByteFailsVerification) {
  const fs::path file = fs::temp_directory_path() / ("cordon-key-" + RandomHex(8));
  const HostKey key = HostKey::Load(file);
  fs::remove(file);
  Chain chain;
  std::string record = chain.Append("start", {{"id", "0123abcd"}});
  record += chain.Append("refusal", {{"subject", "a\xff\n"}});
  record += chain.Append("seal", {{"signature", key.Sign(chain.hash)}});
  const HostKey public_key = HostKey::FromPublicPem(key.PublicPem());
  ASSERT_EQ(VerifyRecord(record, public_key).state, State::kSealed);

  for (size_t at = 0; at < record.size(); ++at) {
    EXPECT_EQ(VerifyRecord(record.substr(0, at), public_key).state, State::kUnsealed) << at;
    for (const int bit : {0x01, 0x20, 0x80}) {
      std::string changed = record;
      changed[at] = static_cast<char>(changed[at] ^ bit);
      const State state = VerifyRecord(changed, public_key).state;
      EXPECT_TRUE(state == State::kTampered || state == State::kUnsealed) << at;
    }
  }
}

TEST(OutputFilters, MaskWhereverTheStreamIsCut) {
  const auto shapes = std::make_shared<client::CredentialShapes>(std::vector<std::string>());
  const std::string key = "AKIA" + std::string(16, 'Q');
  const std::string text =
      "id " + key + "\n-----BEGIN PRIVATE KEY-----\r\nc2Vj\r\n-----END PRIVATE KEY-----\r\nc2Vj";
  for (size_t cut = 1; cut <= text.size(); ++cut) {
    client::OutputFilter filter(shapes);
    std::string passed = filter.Feed(text.substr(0, cut));
    passed += filter.Feed(text.substr(cut));
    EXPECT_EQ(passed + filter.Flush(),
              Replaced(Replaced(text, key, std::string(20, '*')), "c2Vj\r", "****\r"))
        << cut;
  }
}

// A target aborts if something that must hold does not.
TEST(Fuzzing, TheCorpusReplays) {
  for (const auto& [name, target] : FuzzTargets()) {
    const std::string corpus = ReadFile(fs::path(CORDON_CORPUS) / name);
    size_t accepted = 0;
    for (const auto line : Split(Trim(corpus), '\n'))
      accepted += ErrorOf([&] { target(FromBase64(line)); }).empty() ? 1 : 0;
    EXPECT_GT(accepted, 0) << name;
  }
}

}  // namespace
}  // namespace cordon
