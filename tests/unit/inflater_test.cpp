#include "common/http/inflater.h"

#include <zlib.h>

#include "tests/unit/support.h"

namespace cordon::gateway {
namespace {

std::string Compressed(const std::string& text) {
  uLongf size = compressBound(text.size());
  std::string bytes(size, '\0');
  compress(reinterpret_cast<Bytef*>(bytes.data()), &size, reinterpret_cast<const Bytef*>(text.data()),
           text.size());
  return bytes.substr(0, size);
}

TEST(Inflater, AnHttpBodyGoesOnThroughEveryStreamWhereverItIsCut) {
  const std::string large(100'000, 'a');
  const std::string body = Compressed(large) + Compressed("") + Compressed("end");
  for (size_t cut = 0; cut <= body.size(); ++cut) {
    Inflater inflater;
    std::string plain;
    for (std::string_view input :
         {std::string_view(body).substr(0, cut), std::string_view(body).substr(cut)}) {
      for (std::string_view piece; !(piece = inflater.Next(input)).empty();) plain += piece;
    }
    ASSERT_EQ(plain, large + "end") << cut;
  }
}

TEST(Inflater, AGitObjectEndsWithItsStream) {
  const std::string pack = Compressed("") + "next entry";
  std::string_view input = pack;
  Inflater inflater(Inflater::Format::kGitObject);
  EXPECT_EQ(inflater.Next(input), "");
  EXPECT_TRUE(inflater.ended());
  EXPECT_EQ(input, "next entry");
  EXPECT_THROW(inflater.Next(input), Inflater::Corrupt);
}

}  // namespace
}  // namespace cordon::gateway
