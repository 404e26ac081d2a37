#include "core/util/text.h"

#include "tests/support/testing.h"

namespace forebay {
namespace {

TEST(Text, EscapesWhatCouldSteerATerminalOrForgeALogLine) {
  EXPECT_EQ(Printable("a\x1b[2Jb\r\n"), "a\\x1b[2Jb\\x0d\\n");
  EXPECT_EQ(Printable("one\ntwo", kIndentedLine), "one\n  two");
  EXPECT_EQ(Printable("\xc2\x9b"), "\\xc2\\x9b");
}

TEST(Text, KeepsValidUtf8AndEscapesTheRest) {
  EXPECT_EQ(Printable("größe 表 🙂 {} %s"), "größe 表 🙂 {} %s");
  EXPECT_EQ(Printable("\xff\xc0\x80\xed\xa0\x80\xe8"), "\\xff\\xc0\\x80\\xed\\xa0\\x80\\xe8");
}

TEST(Text, AbridgesBetweenCharactersAndKeepsBothEnds) {
  EXPECT_EQ(Abridge("表表表表表", 8), "表 [...] 表");
  EXPECT_EQ(Abridge("short", 8), "short");
}

TEST(Text, ChecksNames) {
  EXPECT_TRUE(CheckName("table", "../my \"replay\" 表").ok());
  EXPECT_TRUE(IsInvalid(CheckName("table", ""), "needs a name"));
  EXPECT_TRUE(IsInvalid(CheckName("table", "a\nb"), "control character"));
  EXPECT_TRUE(IsInvalid(CheckName("table", std::string(201, 'a')), "201 bytes; the limit is 200"));
}

}  // namespace
}  // namespace forebay
