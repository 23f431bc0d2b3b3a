#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "client/workspace/folder.h"
#include "common/stored/changes.h"

namespace cordon::client {

// An extent, with its descriptor if no one else keeps that open.
struct Bytes {
  Extent extent;
  Fd owner;
};

// One version of a file, link or folder, and where its content is.
struct Version {
  FileState state;
  std::function<Bytes()> open;

  static Version OfText(uint32_t mode, std::string text);

  // Unset unless the content is still what the checksum says.
  std::optional<Bytes> TryRead() const;
  // Both throw instead. `path` is for the error.
  Bytes Read(std::string_view path) const;
  std::string Text(std::string_view path) const;
};

// A change to one path, with both its versions at hand.
struct Edit {
  std::string path;
  Version before;
  Version after;
  std::string source;  // The base's path that has the new content, if any.
  int64_t modified_ns = 0;
  uint64_t link_group = 0;
  bool contested = false;  // `before` may not be what the run saw.
  bool is_ignored = false;

  bool IsFolderOnly() const { return !before.state.HasContent() && !after.state.HasContent(); }
};

// A tree at one moment.
class TreeView {
 public:
  virtual ~TreeView() = default;

  // Without the checksum, so it reads nothing.
  virtual FileState Peek(const std::string& path) const = 0;
  virtual Version At(const std::string& path) const = 0;
  // The names in a folder, and their types.
  virtual std::map<std::string, mode_t> List(const std::string& path) const = 0;

  // Whether it is, or holds, anything but folders. Git knows no other folders.
  bool HasFiles(const std::string& path) const;
  void ForEachFile(const std::string& path, const std::function<void(const std::string&)>& take) const;
  // Empty unless it is a regular file of at most this size.
  std::string SmallText(const std::string& path, uint64_t limit) const;
};

// The user's folder as it is now, or a run's base: a stack of layers, the newest first.
class DiskView final : public TreeView {
 public:
  // `folder` is null if it has gone. It stands in for the base where the run saw it live.
  DiskView(const Tree& tree, const Folder* folder);
  explicit DiskView(const Folder* folder) : DiskView({}, folder) {}

  FileState Peek(const std::string& path) const override;
  Version At(const std::string& path) const override;
  std::map<std::string, mode_t> List(const std::string& path) const override;

  // Opens the content when it is asked to, and not before.
  std::function<Bytes()> Opener(const std::string& path) const;
  bool IsLive(std::string path) const;
  const std::vector<Folder>& layers() const { return layers_; }

 private:
  // Those that have the path, from the one that counts down. More than one only for a folder.
  std::vector<const Folder*> Holders(const std::string& path) const;

  std::vector<Folder> layers_;
  std::set<std::string> live_;
  const Folder* folder_;
};

// Another view, with other versions of some paths.
class PatchedView final : public TreeView {
 public:
  explicit PatchedView(const TreeView* below) : below_(below) {}

  void Set(const std::string& path, Version version);
  const std::map<std::string, Version>& versions() const { return versions_; }

  FileState Peek(const std::string& path) const override;
  Version At(const std::string& path) const override;
  std::map<std::string, mode_t> List(const std::string& path) const override;

 private:
  const TreeView* below_;
  std::map<std::string, Version> versions_;
};

// Opens the very folder that a run had. Throws if it is gone, or another has taken its place.
Folder OpenTreeFolder(const std::string& path, uint64_t inode);

}  // namespace cordon::client
