#include "gateway/git/pack.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <openssl/evp.h>

#include "common/base/owned.h"
#include "common/base/text.h"
#include "gateway/core/cursor.h"
#include "gateway/core/limits.h"

namespace cordon::gateway::git {
namespace {

constexpr size_t kPackHeader = 12;
constexpr int kCommit = 1;
constexpr int kTag = 4;
constexpr int kOffsetDelta = 6;
constexpr int kIdDelta = 7;

// Adds the pack format's integer encodings.
class PackCursor : public Cursor {
 public:
  using Cursor::Cursor;

  // Seven bits a byte, lowest first.
  uint64_t Varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 56; shift += 7) {
      const uint8_t byte = Byte();
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    throw Unreadable("a size in the pack is too large");
  }
  // The offset encoding: seven bits a byte, highest first, with one added for each continuation.
  uint64_t Distance() {
    for (uint64_t value = 0; value >> 48 == 0; ++value) {
      const uint8_t byte = Byte();
      value = (value << 7) | (byte & 0x7fU);
      if (byte < 0x80) return value;
    }
    throw Unreadable("an offset in the pack is too large");
  }
  // Lowest first, with only the bytes that `present` has a bit for.
  uint64_t Sparse(unsigned present) {
    uint64_t value = 0;
    for (int shift = 0; present != 0; present >>= 1, shift += 8) {
      if ((present & 1) != 0) value |= uint64_t{Byte()} << shift;
    }
    return value;
  }
};

std::string ApplyDelta(std::string_view base, std::string_view delta) {
  PackCursor cursor(delta);
  const uint64_t base_size = cursor.Varint();
  const uint64_t size = cursor.Varint();
  std::string result;
  while (!cursor.rest().empty() && result.size() <= size && size <= limits::kPushCommitBytes) {
    if (const uint8_t command = cursor.Byte(); command < 0x80) {
      result += cursor.Take(command);
    } else {
      const uint64_t offset = cursor.Sparse(command & 0x0fU);
      const uint64_t length = cursor.Sparse((command >> 4) & 0x07U);
      result += base.substr(std::min(offset, base.size()), length == 0 ? 0x10000 : length);
    }
  }
  if (base_size != base.size() || result.size() != size || cursor.Overran())
    throw Unreadable("a delta does not fit its base");
  return result;
}

ObjectId IdOfCommit(std::string_view commit, bool sha256) {
  const std::string object = fmt::format("commit {}{}{}", commit.size(), '\0', commit);
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  if (EVP_Digest(object.data(), object.size(), digest.data(), &size, sha256 ? EVP_sha256() : EVP_sha1(),
                 nullptr) != 1) {
    Fail(Code::kInternal, "cannot hash a commit");
  }
  return Hex({digest.data(), size});
}

// Only the lines straight after the tree count, as in git.
std::vector<ObjectId> ParentsOf(std::string_view commit, size_t id_size) {
  const auto take = [&](std::string_view label) {
    const size_t end = label.size() + id_size;
    const bool fits = commit.starts_with(label) && commit.size() > end && commit[end] == '\n';
    ObjectId id(fits ? commit.substr(label.size(), id_size) : "");
    if (id.empty() || id.find_first_not_of("0123456789abcdef") != ObjectId::npos) return ObjectId();
    commit.remove_prefix(end + 1);
    return id;
  };
  std::vector<ObjectId> parents;
  if (take("tree ").empty()) return parents;
  for (ObjectId parent; !(parent = take("parent ")).empty();) parents.push_back(parent);
  return parents;
}

}  // namespace

bool PackReader::Parse(std::string_view pack) {
  if (position_ == 0) {
    if (pack.size() < kPackHeader) return false;
    if (!pack.starts_with("PACK")) throw Unreadable("no pack follows the commands");
    for (const char byte : pack.substr(8, 4))
      entries_left_ = (entries_left_ << 8) | static_cast<uint8_t>(byte);
    position_ = kPackHeader;
  }
  while (!done_ && entries_left_ > 0) {
    if (!in_entry_ && !BeginEntry(pack)) return done_;
    if (!InflateEntry(pack)) return false;
    in_entry_ = false;
    --entries_left_;
    EndEntry(std::exchange(data_, {}));
  }
  return true;
}

bool PackReader::BeginEntry(std::string_view pack) {
  PackCursor cursor(pack.substr(position_));
  const uint8_t first = cursor.Byte();
  entry_ = {position_, (first >> 4) & 7, (first & 0x0fU) | (first < 0x80 ? 0 : cursor.Varint() << 4)};
  if (entry_.type == kOffsetDelta) {
    const auto base = by_offset_.find(position_ - cursor.Distance());
    if (base != by_offset_.end()) entry_.base = &base->second;
  } else if (entry_.type == kIdDelta) {
    const std::string_view id = cursor.Take(sha256_ ? 32 : 20);
    const auto base = by_id_.find(Hex({reinterpret_cast<const unsigned char*>(id.data()), id.size()}));
    if (base != by_id_.end()) entry_.base = base->second;
  }
  if (cursor.Overran()) return false;

  const bool may_precede_a_commit =
      entry_.type == kCommit || entry_.type == kTag || entry_.type >= kOffsetDelta;
  done_ = !may_precede_a_commit || inflated_ + entry_.size > limits::kPushCommitBytes;
  if (done_) return false;
  position_ = pack.size() - cursor.rest().size();
  in_entry_ = true;
  return true;
}

// Returns whether the entry's data is complete.
bool PackReader::InflateEntry(std::string_view pack) {
  std::string_view input = pack.substr(position_);
  try {
    for (bool more = true; more;) {
      const std::string_view piece = inflater_.Next(input);
      data_ += piece;
      more = !piece.empty() && !inflater_.ended() && data_.size() <= entry_.size;
    }
  } catch (const Inflater::Corrupt&) {
    throw Unreadable("an object in the pack is corrupt");
  }
  position_ = pack.size() - input.size();
  if (inflater_.ended() ? data_.size() != entry_.size : data_.size() > entry_.size)
    throw Unreadable("an object in the pack is corrupt");
  return inflater_.ended();
}

void PackReader::EndEntry(std::string data) {
  constexpr size_t kBookkeeping = 256;  // So that a pack of tiny objects meets the limit too.
  if (entry_.base) data = ApplyDelta(*entry_.base, data);
  inflated_ += std::max({data.size(), entry_.size, kBookkeeping});
  if (entry_.type != kCommit && !entry_.base) return;
  const ObjectId id = IdOfCommit(data, sha256_);
  commits_[id] = ParentsOf(data, id.size());
  by_id_[id] = &(by_offset_[entry_.offset] = std::move(data));
}

Ancestry TraceAncestry(const CommitGraph& graph, const ObjectId& from, const ObjectId& to) {
  Ancestry ancestry;
  std::set<ObjectId> seen = {to};
  for (std::vector<ObjectId> pending = {to}; !pending.empty();) {
    const ObjectId id = std::move(pending.back());
    pending.pop_back();
    if (id == from) return {.proved = true};
    const auto commit = graph.find(id);
    if (commit == graph.end()) {
      ancestry.frontier.push_back(id);
      continue;
    }
    for (const ObjectId& parent : commit->second) {
      if (seen.insert(parent).second) pending.push_back(parent);
    }
  }
  return ancestry;
}

}  // namespace cordon::gateway::git
