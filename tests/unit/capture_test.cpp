#include "launcher/inspector/capture.h"

#include <sys/mman.h>

#include "common/base/text.h"
#include "common/stored/changes.h"
#include "common/sys/files.h"
#include "tests/unit/support.h"

namespace cordon::launcher {
namespace {

// Plain folders stand for an overlay's views. A hard link stands for a lower file that shows through.
class CaptureTest : public testing::Test {
 protected:
  CaptureTest() {
    for (const char* view : {"upper", "merged", "lower"}) MakeFolder(top / view);
  }
  ~CaptureTest() override { fs::remove_all(top); }

  void Put(const std::string& path, std::string_view content) const {
    fs::create_directories((top / path).parent_path());
    WriteFile(top / path, content);
  }
  void ShowThrough(const std::string& lower, const std::string& merged) const {
    fs::create_directories((top / "merged" / merged).parent_path());
    fs::create_hard_link(top / "lower" / lower, top / "merged" / merged);
  }

  // "+PATH", "-PATH" or "~PATH" for each file.
  std::vector<std::string> Changed(std::vector<std::string> masked = {}) const {
    std::vector<OverlayViews> trees(1);
    trees[0] = {Open(top / "upper", O_PATH), Open(top / "merged", O_PATH), Open(top / "lower", O_PATH)};
    const Fd list(memfd_create("list", MFD_CLOEXEC));
    const Tree tree{.path = "/w", .layers = {{"base"}}, .masked = std::move(masked)};
    Capture({{tree}}, trees, *list, *Fd(memfd_create("contents", MFD_CLOEXEC)));
    const Changes changes = Changes::Parse(ReadAgain(*list, "the list"));
    std::vector<std::string> lines;
    for (const Change& change : changes.trees.at(0).changes) {
      const char* present = change.before.mode == 0 ? "+" : "~";
      if (!change.IsFolderOnly()) lines.push_back((change.after.mode == 0 ? "-" : present) + change.path);
    }
    return lines;
  }

  fs::path top = fs::temp_directory_path() / ("cordon-capture-" + RandomHex(8));
};

TEST_F(CaptureTest, FindsEditsAdditionsAndRemovalsButNotARewriteOfTheSameBytes) {
  for (const char* name : {"edited", "removed", "same", "untouched"})
    Put(std::string("lower/") + name, "old");
  ShowThrough("untouched", "untouched");
  for (const std::string view : {"upper/", "merged/"}) {
    Put(view + "added", "new");
    Put(view + "edited", "new");
    Put(view + "same", "old");
  }
  EXPECT_THAT(Changed(), testing::ElementsAre("+added", "~edited", "-removed"));
}

TEST_F(CaptureTest, ARenamedFolderLeavesItsHiddenFileBehind) {
  for (const char* name : {"code", ".env"}) {
    Put(std::string("lower/app/") + name, name);
    ShowThrough(std::string("app/") + name, std::string("moved/") + name);
  }
  MakeFolder(top / "upper/moved");
  EXPECT_THAT(Changed({"app/.env"}), testing::ElementsAre("-app/code", "+moved/code"));
}

}  // namespace

}  // namespace cordon::launcher
