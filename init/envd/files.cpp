#include "init/envd/files.h"

#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/codec.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/http/inflater.h"
#include "init/envd/multipart.h"

namespace cordon::envd {
namespace {

constexpr std::string_view kMetadataAttribute = "user.e2b.";
constexpr std::string_view kMetadataHeader = "x-metadata-";

using Metadata = std::map<std::string, std::string>;

Metadata MetadataOf(const fs::path& path) {
  Metadata metadata;
  std::string names(4 * kKiB, '\0');
  names.resize(std::max<ssize_t>(listxattr(path.c_str(), names.data(), names.size()), 0));
  for (const std::string_view name : Split(names, '\0')) {
    if (!name.starts_with(kMetadataAttribute)) continue;
    std::string value(4 * kKiB, '\0');
    value.resize(
        std::max<ssize_t>(getxattr(path.c_str(), std::string(name).c_str(), value.data(), value.size()), 0));
    metadata.emplace(name.substr(kMetadataAttribute.size()), std::move(value));
  }
  return metadata;
}

void SetMetadata(const fs::path& path, const Headers& headers) {
  for (const auto& [key, value] : MetadataOf(path))
    removexattr(path.c_str(), (std::string(kMetadataAttribute) + key).c_str());
  for (const auto& [header, value] : headers) {
    const std::string key = Lowercase(header);
    if (!key.starts_with(kMetadataHeader)) continue;
    const std::string name = std::string(kMetadataAttribute) + key.substr(kMetadataHeader.size());
    Check(setxattr(path.c_str(), name.c_str(), value.data(), value.size(), 0), "set the metadata of {}",
          path.native());
  }
}

std::string PermissionsOf(mode_t mode) {
  std::string text = "-rwxrwxrwx";
  if (S_ISDIR(mode)) text.front() = 'd';
  if (S_ISLNK(mode)) text.front() = 'L';
  for (size_t bit = 0; bit < 9; ++bit) {
    if ((mode & (S_IRUSR >> bit)) == 0) text[1 + bit] = '-';
  }
  return text;
}

const char* FileTypeOf(mode_t mode) {
  if (S_ISDIR(mode)) return "FILE_TYPE_DIRECTORY";
  return S_ISREG(mode) ? "FILE_TYPE_FILE" : "FILE_TYPE_SYMLINK";
}

// It reads the tables once, however many files it describes.
class EntryDescriber {
 public:
  // Unset if there is no such file, with errno set.
  std::optional<json::object> Describe(const fs::path& path) {
    const auto own = StatusAt(AT_FDCWD, path);
    if (!own) return std::nullopt;
    struct stat status = *own;
    const bool is_link = S_ISLNK(own->st_mode);
    if (is_link) stat(path.c_str(), &status);
    json::object entry = {{"name", path.filename().native()},
                          {"path", path.native()},
                          {"size", std::to_string(S_ISDIR(status.st_mode) ? 4096 : status.st_size)},
                          {"mode", status.st_mode & ACCESSPERMS},
                          {"permissions", PermissionsOf(own->st_mode)},
                          {"owner", Named(users_, status.st_uid)},
                          {"group", Named(groups_, status.st_gid)},
                          {"modifiedTime", FormatExactTime(Nanoseconds(status.st_mtim) / 1'000'000)},
                          {"metadata", Encode(MetadataOf(path))}};
    if (S_ISDIR(status.st_mode) || S_ISREG(status.st_mode) || is_link)
      entry["type"] = FileTypeOf(status.st_mode);
    if (std::error_code dangling; is_link) {
      const fs::path target = fs::canonical(path, dangling);
      entry["symlinkTarget"] = dangling ? ReadLinkAt(AT_FDCWD, path) : target.native();
      entry["isSymlink"] = true;
    }
    return entry;
  }

 private:
  using Names = std::map<uint32_t, std::string>;

  static std::string Named(Names& names, uint32_t id) {
    return names.try_emplace(id, std::to_string(id)).first->second;
  }

  Names users_ = init::NamesById("/etc/passwd");
  Names groups_ = init::NamesById("/etc/group");
};

void ListBelow(const fs::path& folder, uint64_t depth, EntryDescriber& describer, json::array& entries) {
  std::vector<FolderEntry> listed = ListFolder(*Open(folder, O_RDONLY | O_DIRECTORY));
  std::ranges::sort(listed, {}, &FolderEntry::name);
  for (const auto& [name, type, inode] : listed) {
    if (auto entry = describer.Describe(folder / name)) entries.push_back(std::move(*entry));
    if (type == S_IFDIR && depth > 1 && faccessat(AT_FDCWD, (folder / name).c_str(), R_OK, AT_EACCESS) == 0)
      ListBelow(folder / name, depth - 1, describer, entries);
  }
}

// One request that names a path.
struct PathCall {
  explicit PathCall(Call& call, const char* field = "path")
      : message(call.ReadJson()),
        requester(call.request()),
        acting(requester.account),
        path(requester.Resolve(TextOf(Field(message, field)))) {}

  json::value message;
  Requester requester;
  ActingAs acting;
  fs::path path;
};

// Writes each file of an upload in turn.
class Uploader {
 public:
  explicit Uploader(const Request& request)
      : request_(&request), requester_(request), acting_(requester_.account) {}

  void Begin(const std::string& filename) {
    const std::string given = ParseQuery(request_->Query())["path"];
    if (given.empty() && filename.empty()) Fail("the upload names no path");
    const fs::path path = requester_.Resolve(given.empty() ? filename : given);
    fs::create_directories(path.parent_path());
    file_ = Open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    SetMetadata(path, request_->headers);
    json::object entry = {{"name", path.filename().native()}, {"path", path.native()}, {"type", "file"}};
    if (const Metadata metadata = MetadataOf(path); !metadata.empty()) entry["metadata"] = Encode(metadata);
    written_.push_back(std::move(entry));
  }
  void Take(std::string_view bytes) const { WriteAll(*file_, bytes, "the file"); }
  json::array Finish() {
    file_ = {};
    return std::move(written_);
  }

 private:
  const Request* request_;
  Requester requester_;
  ActingAs acting_;
  Fd file_;
  json::array written_;
};

void ReadDecoded(Call& call, const std::function<void(std::string_view)>& take) {
  const std::string_view encoding = call.request().headers.Get("content-encoding");
  if (!encoding.empty() && encoding != "identity" && encoding != "gzip")
    throw RpcError("unimplemented", "of encodings, only gzip is served");
  std::optional<Inflater> inflater;
  if (encoding == "gzip") inflater.emplace();
  for (std::string_view piece; !(piece = call.ReadBody()).empty();) {
    if (!inflater) take(piece);
    for (std::string_view plain; inflater && !(plain = inflater->Next(piece)).empty();) take(plain);
  }
}

}  // namespace

json::object DescribeEntry(const fs::path& path) {
  auto entry = EntryDescriber().Describe(path);
  if (!entry && errno == ENOTDIR) errno = ENOENT;
  if (!entry) Check(-1, "{}", path.native());
  return std::move(*entry);
}

fs::path RequireFolder(const fs::path& path) {
  Open(path, O_RDONLY | O_DIRECTORY);
  return path;
}

void Stat(Call& call) {
  const PathCall asked(call);
  call.Respond({{"entry", DescribeEntry(asked.path)}});
}

void MakeDir(Call& call) {
  const PathCall asked(call);
  if (!fs::create_directories(asked.path))
    throw RpcError("already_exists", fmt::format("{} exists already", asked.path.native()));
  call.Respond({{"entry", DescribeEntry(asked.path)}});
}

void Move(Call& call) {
  const PathCall asked(call, "source");
  const fs::path target = asked.requester.Resolve(TextOf(Field(asked.message, "destination")));
  DescribeEntry(asked.path);
  fs::create_directories(target.parent_path());
  fs::rename(asked.path, target);
  call.Respond({{"entry", DescribeEntry(target)}});
}

void ListDir(Call& call) {
  const PathCall asked(call);
  EntryDescriber describer;
  json::array entries;
  ListBelow(asked.path, CountOf(Field(asked.message, "depth")).value_or(1), describer, entries);
  call.Respond({{"entries", std::move(entries)}});
}

void Remove(Call& call) {
  const PathCall asked(call);
  if (TextOf(Field(asked.message, "path")).empty()) Fail("the path to remove is empty");
  fs::remove_all(asked.path);
  call.Respond(json::object());
}

void Download(Call& call) {
  const Requester requester(call.request());
  const ActingAs acting(requester.account);
  const fs::path path = requester.Resolve(ParseQuery(call.request().Query())["path"]);
  const Fd file = Open(path, O_RDONLY | O_NONBLOCK);
  const struct stat status = StatusOf(*file);
  if (!S_ISREG(status.st_mode)) Fail("{} is a directory, or some other thing that is no file", path.native());
  call.RespondWithFile(*file, status.st_size);
}

void Upload(Call& call) {
  Uploader uploader(call.request());
  const auto take = std::bind_front(&Uploader::Take, &uploader);
  if (const std::string_view type = call.request().headers.Get("content-type");
      type.starts_with("multipart/")) {
    MultipartReader form(type, {std::bind_front(&Uploader::Begin, &uploader), take});
    ReadDecoded(call, std::bind_front(&MultipartReader::Feed, &form));
    if (!form.IsDone()) Fail("the form is cut short");
  } else {
    uploader.Begin("");
    ReadDecoded(call, take);
  }
  call.Respond(uploader.Finish());
}

}  // namespace cordon::envd
