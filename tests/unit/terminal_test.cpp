#include "cli/tty/escape_filter.h"
#include "tests/unit/support.h"

namespace cordon::cli {
namespace {

std::string ByteByByte(std::string_view text) {
  EscapeFilter filter;
  std::string passed;
  for (const char& byte : text) passed += filter.Feed({&byte, 1});
  return passed;
}

TEST(EscapeFilters, PassWhatAFullScreenProgramUses) {
  for (const std::string_view text :
       {"plain\r\n\t\b\a é€😀",
        "\033[?1049h\033[2J\033[1;1H\033[38:2::1:2:3m\033[?2004h\033[?1006;1000h\033[?2026$p",
        "\0337\0338\033M\033(0q\033(B\033=",
        "\033[6n\033[c\033[>c\033[>0q\033[18t\033[22;0t\033[>1u\033[2 q\033[!p",
        "\033]0;naïve title\a\033]11;?\033\\\033]9;4;1;50\a",
        "\033]8;id=1;https://example.org\033\\link\033]8;;\033\\", "\033P0;0q#0;2;0;0;0~~\033\\"}) {
    EXPECT_EQ(ByteByByte(text), text);
  }
}

TEST(EscapeFilters, DropWhatReachesBeyondTheScreen) {
  for (const std::string text : {"\033]52;c;eA==\a",
                                 "\033]052;c;?\033\\",
                                 "\033[21t",
                                 "\033[021t",
                                 "\033[20t",
                                 "\033[3;0;0t",
                                 "\033[1;1;1;1;1;1*y",
                                 "\033[5i",
                                 "\x05",
                                 "\033[?046h",
                                 "\033]1337;File=name=eA==:eA==\a",
                                 "\033]9;7;calc\a",
                                 "\033]7;file:///x\a",
                                 "\033]8;;x-man-page://a\a",
                                 "\033]50;?\a",
                                 "\033P$qm\033\\",
                                 "\033P+q544e\033\\",
                                 "\033_Gt=f;L2V0Yw==\033\\",
                                 "\033ktitle\033\\",
                                 "\033%@",
                                 "\033 G",
                                 "\033]0;a\234\23552;c;eA==\a"}) {
    EXPECT_EQ(ByteByByte("a" + text + "b"), "ab") << testing::PrintToString(text);
  }
}

TEST(EscapeFilters, LetNoControlHideInAnotherSequenceOrCharacter) {
  EXPECT_EQ(ByteByByte("\033Ptmux;\033\033]52;c;eA==\a\033\\"), "");
  EXPECT_EQ(ByteByByte("\033[2\033[21t1t\033\033[21t]52;x"), "1t]52;x");
  EXPECT_EQ(ByteByByte("\xc2\x9d"
                       "52 \x9b"
                       "21t \xe0\x82\x9d"),
            "\uFFFD52 \uFFFD21t \uFFFD");
  EXPECT_EQ(ByteByByte("\033]stray\nnext"), "\nnext");
}

}  // namespace
}  // namespace cordon::cli
