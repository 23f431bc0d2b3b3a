#include "client/changes/patch.h"

#include <unistd.h>

#include <algorithm>

#include "client/views/blob_store.h"
#include "common/base/text.h"

namespace cordon::client {
namespace {

// Further names of a file with this much content are only listed.
constexpr uint64_t kLargestRepeat = 64 * kKiB;

void PassOn(const Git& git, const Git::Words& words, std::string_view input, const PatchSink& take) {
  Pipe pipe = MakePipe();
  git.Stream(words, MemoryFile(input), std::move(pipe.write), [&] {
    std::string buffer(64 * kKiB, '\0');
    while (const ssize_t size =
               Check(TEMP_FAILURE_RETRY(read(*pipe.read, buffer.data(), buffer.size())), "read the patch"))
      take({buffer.data(), static_cast<size_t>(size)});
  });
}

const char* FormatOption(PatchForm form) {
  if (form == PatchForm::kStat) return "--stat=100";
  return form == PatchForm::kText ? "--patch" : "--binary";
}

bool HasUsualMode(const FileState& state) {
  const uint32_t bits = state.Permissions() & ~S_ISGID;
  return S_ISLNK(state.mode) || bits == 0755 || (bits == 0644 && !state.IsFolder());
}

// What a patch cannot say of an edit. Empty if there is nothing.
std::string Remark(const KeptTree& tree, const Edit& edit) {
  const FileState& before = edit.before.state;
  const FileState& after = edit.after.state;
  const bool keeps_type = (before.mode & S_IFMT) == (after.mode & S_IFMT);
  if (keeps_type && before.Permissions() != after.Permissions() &&
      (after.IsFolder() || !HasUsualMode(before) || !HasUsualMode(after)))
    return fmt::format("mode {:o} becomes {:o}", before.Permissions(), after.Permissions());
  if (!keeps_type && after.IsFolder() && tree.after().List(edit.path).empty())
    return fmt::format("a new empty folder, with mode {:o}", after.Permissions());
  if (!keeps_type && after.Exists() && !HasUsualMode(after))
    return fmt::format("new, with mode {:o}", after.Permissions());
  return !keeps_type && before.IsFolder() && tree.before().List(edit.path).empty()
             ? "an empty folder, removed"
             : "";
}

std::string DescribeLarge(const Edit& edit) {
  const auto size = [](const FileState& state) { return state.HasContent() ? state.size : 0; };
  const char* change = edit.before.state.HasContent() ? "changed" : "added";
  return fmt::format("{}, from {} to {} bytes, which is too large for a patch",
                     edit.after.state.HasContent() ? change : "deleted", size(edit.before.state),
                     size(edit.after.state));
}

// Where the old version is not to be had, the user's own stands in.
Version ShownBefore(const KeptTree& tree, const Edit& edit) {
  const bool is_lost = edit.contested || (edit.before.state.HasContent() && !edit.before.TryRead());
  return is_lost ? tree.ours().At(edit.path) : edit.before;
}

void WriteSelection(const Environment& environment, const Selection& selection, PatchForm form,
                    const PatchSink& take) {
  Files before;
  Files after;
  std::map<uint64_t, std::string> links;
  for (const Edit& edit : selection.edits) {
    const auto remark = [&](const std::string& text) {
      if (!text.empty())
        take(fmt::format("# {}: {}\n", Printable(selection.prefix + edit.path), Printable(text)));
    };
    remark(Remark(*selection.tree, edit));
    const std::string& first =
        edit.link_group == 0 ? edit.path : links.try_emplace(edit.link_group, edit.path).first->second;
    if (first != edit.path) remark("a hard link to " + first);
    if (std::max(edit.before.state.size, edit.after.state.size) > kLargestBlob) {
      remark(DescribeLarge(edit) + (edit.source.empty() ? "" : "; it has the content of " + edit.source));
    } else if (first == edit.path || edit.after.state.size <= kLargestRepeat) {
      if (Version old = ShownBefore(*selection.tree, edit); old.state.HasContent())
        before.emplace_hint(before.end(), edit.path, std::move(old));
      if (edit.after.state.HasContent()) after.emplace_hint(after.end(), edit.path, edit.after);
    }
  }
  if (before.empty() && after.empty()) return;
  BlobStore store(environment);
  const auto ids = store.WriteTrees({&before, &after});
  if (form == PatchForm::kStat && !selection.prefix.empty())
    take(fmt::format("# in {}\n", Printable(selection.prefix)));
  PassOn(store.scratch().git(),
         {"diff-tree", "-r", "-M", FormatOption(form), "--src-prefix=a/" + selection.prefix,
          "--dst-prefix=b/" + selection.prefix, ids[0], ids[1]},
         "", take);
}

// One hunk of git's: it replaces `count` lines, from the line `start`, which counts from 0.
struct Hunk {
  size_t start = 0;
  size_t count = 0;
  std::string text;
  std::string replacement;
};

std::vector<Hunk> ParseHunks(std::string_view patch) {
  std::vector<Hunk> hunks;
  char last = 0;
  for (const std::string_view line : Items(patch, '\n')) {
    if (line.starts_with("@@ -"))
      hunks.push_back({std::max<size_t>(std::strtoull(&line[4], nullptr, 10), 1) - 1});
    if (hunks.empty()) continue;
    Hunk& hunk = hunks.back();
    hunk.text.append(line).push_back('\n');
    if (line.starts_with(' ') || line.starts_with('-')) ++hunk.count;
    if (line.starts_with(' ') || line.starts_with('+'))
      hunk.replacement.append(line.substr(1)).push_back('\n');
    if (line.starts_with('\\') && last != '-') hunk.replacement.pop_back();  // No newline at the end.
    last = line.empty() ? ' ' : line.front();
  }
  return hunks;
}

std::string WithHunks(std::string_view text, const std::vector<Hunk>& hunks) {
  std::string result;
  size_t line = 0;
  const auto advance = [&](size_t until) {
    size_t end = 0;
    for (; line < until; ++line) end = std::min(text.find('\n', end), text.size() - 1) + 1;
    return std::exchange(text, text.substr(end)).substr(0, end);
  };
  for (const Hunk& hunk : hunks) {
    result += advance(hunk.start);
    advance(hunk.start + hunk.count);
    result += hunk.replacement;
  }
  return result.append(text);
}

// Returns false if nothing of the edit is kept.
bool PickFromEdit(const Environment& environment, const Selection& selection, Edit& edit,
                  const std::function<bool(const HunkQuestion&)>& ask) {
  std::string patch;
  WriteSelection(environment, {selection.tree, selection.prefix, {edit}}, PatchForm::kText,
                 [&](std::string_view piece) { patch += piece; });
  const std::string path = selection.prefix + edit.path;
  std::vector<Hunk> hunks = ParseHunks(patch);
  if (patch.empty()) return true;  // A folder, which comes if something in it does.
  if (hunks.empty() || edit.contested || !S_ISREG(edit.before.state.mode) || !S_ISREG(edit.after.state.mode))
    return ask({path, patch});

  std::string header = patch.substr(0, patch.find("\n@@ -") + 1);
  const bool changes_mode = edit.before.state.Permissions() != edit.after.state.Permissions();
  const uint32_t mode =
      changes_mode && ask({path, std::exchange(header, {})}) ? edit.after.state.mode : edit.before.state.mode;
  std::erase_if(hunks, [&](const Hunk& hunk) { return !ask({path, std::exchange(header, {}) + hunk.text}); });
  Version picked = Version::OfText(mode, WithHunks(edit.before.Text(path), hunks));
  if (picked.state.IsSame(edit.after.state)) return true;
  edit = {edit.path, edit.before, std::move(picked), "", edit.modified_ns, 0, false, edit.is_ignored};
  return !edit.after.state.IsSame(edit.before.state);
}

}  // namespace

void WritePatch(const Review& review, PatchForm form, const PatchSink& take) {
  for (const Selection& selection : review.selections())
    WriteSelection(review.kept().environment(), selection, form, take);
}

void WriteCommits(const Review& review, PatchForm form, const PatchSink& take) {
  for (const History& history : review.histories()) {
    std::vector<std::string> tips;
    for (const RefMove& move : history.moves()) tips.push_back(move.to);
    for (const Stash& stash : history.stashes()) tips.push_back(stash.id);
    for (const RunCheckout& checkout : history.checkouts()) {
      if (checkout.has_changed && !checkout.after.commit.empty()) tips.push_back(checkout.after.commit);
    }
    if (!tips.empty()) {
      PassOn(history.checked().git(),
             {"log", "--stdin", "--reverse", "--diff-merges=first-parent", "-M", FormatOption(form)},
             history.Range(tips), take);
    }
  }
}

void PickHunks(Review& review, const std::function<bool(const HunkQuestion&)>& ask) {
  review.LeaveOutHistory();
  for (Selection& selection : review.selections()) {
    std::vector<Edit> picked;
    for (Edit& edit : selection.edits) {
      const bool comes_with_its_files = !edit.before.state.Exists() && edit.after.state.IsFolder() &&
                                        !selection.tree->after().List(edit.path).empty();
      if (!comes_with_its_files && PickFromEdit(review.kept().environment(), selection, edit, ask))
        picked.push_back(edit);
    }
    selection.edits = std::move(picked);
  }
}

}  // namespace cordon::client
