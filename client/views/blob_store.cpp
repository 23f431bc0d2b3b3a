#include "client/views/blob_store.h"

#include "common/base/error.h"
#include "common/base/text.h"

namespace cordon::client {
namespace {

std::string_view GitMode(uint32_t mode) {
  if (S_ISLNK(mode)) return "120000";
  return (mode & S_IXUSR) != 0 ? "100755" : "100644";
}

// Buffers what it sends to git fast-import.
class BlobWriter {
 public:
  explicit BlobWriter(int stream) : stream_(stream) {}

  void Write(size_t mark, const std::string& path, const Version& version) {
    // With a zero byte, git takes the stand-in for a binary file.
    const bool stands_in = version.state.size > kLargestBlob || version.state.checksum.empty();
    const std::string stand_in = fmt::format("{}{}", '\0', version.state.checksum);
    buffer_ +=
        fmt::format("blob\nmark :{}\ndata {}\n", mark, stands_in ? stand_in.size() : version.state.size);
    stands_in ? Add(stand_in)
              : ReadExtent(version.Read(path).extent, std::bind_front(&BlobWriter::Add, this));
  }
  void Flush() { WriteAll(stream_, std::exchange(buffer_, {}), "to git"); }

 private:
  void Add(std::string_view bytes) {
    buffer_ += bytes;
    if (buffer_.size() >= 64 * kKiB) Flush();
  }

  int stream_;
  std::string buffer_;
};

}  // namespace

std::vector<std::string> BlobStore::WriteTrees(const std::vector<const Files*>& trees) {
  std::map<std::string, size_t> marks;  // By checksum.
  std::vector<const Version*> marked;
  Pipe pipe = MakePipe();
  const fs::path exported = scratch_.path() / "marks";
  scratch_.git()
      .WithSetting("pack.compression", "0")
      .WithSetting("fastimport.unpackLimit", "0")
      .Stream({"fast-import", "--quiet", "--depth=0", "--export-marks=" + exported.native()},
              std::move(pipe.read), {}, [&] {
                const Fd stream = std::move(pipe.write);
                BlobWriter writer(*stream);
                for (const Files* files : trees) {
                  for (const auto& [path, version] : *files) {
                    if (!marks.try_emplace(version.state.checksum, marked.size()).second) continue;
                    marked.push_back(&version);
                    writer.Write(marked.size(), path, version);
                  }
                }
                writer.Flush();
              });

  std::vector<std::string> ids(marked.size());
  const std::string listing = ReadFile(exported);
  for (const std::string_view line : Items(listing, '\n')) {
    const size_t index = ParseCount(line.substr(1, line.find(' ') - 1)) - 1;
    ids.at(index) = line.substr(line.find(' ') + 1);
    by_id_.emplace(ids[index], *marked[index]);
  }
  std::vector<std::string> tree_ids;
  for (const Files* files : trees) {
    Entries entries;
    for (const auto& [path, version] : *files) {
      entries.emplace_hint(
          entries.end(), path,
          fmt::format("{} {}", GitMode(version.state.mode), ids[marks[version.state.checksum]]));
    }
    tree_ids.push_back(scratch_.WriteTree(entries));
  }
  return tree_ids;
}

Files BlobStore::Read(const Entries& entries) const {
  std::string wanted;
  for (const auto& [path, entry] : entries) {
    if (!entry.empty() && !by_id_.contains(entry.substr(7))) wanted += entry.substr(7) + "\n";
  }
  const std::string blobs =
      wanted.empty() ? "" : scratch_.git().Run({"cat-file", "--batch=%(objectsize)"}, wanted);
  std::string_view rest = blobs;
  Files files;
  for (const auto& [path, entry] : entries) {
    Version& version = files[path];
    if (entry.empty()) continue;
    if (const auto known = by_id_.find(entry.substr(7)); known != by_id_.end()) {
      version = known->second;
    } else {
      const size_t start = rest.find('\n') + 1;
      const size_t size = ParseCount(rest.substr(0, start - 1));
      version = Version::OfText(0, std::string(rest.substr(start, size)));
      rest.remove_prefix(start + size + 1);
    }
    version.state.mode = static_cast<uint32_t>(std::stoul(entry.substr(0, 6), nullptr, 8));
  }
  return files;
}

}  // namespace cordon::client
