#pragma once

#include <map>
#include <set>
#include <vector>

#include "gateway/git/pkt_line.h"

namespace cordon::gateway::git {

using ObjectId = std::string;  // In lowercase hex.

struct RefUpdate {
  ObjectId from;
  ObjectId to;
  std::string ref;

  bool Creates() const { return IsZero(from) && !Deletes(); }
  bool Deletes() const { return IsZero(to); }

 private:
  static bool IsZero(const ObjectId& id) { return id.find_first_not_of('0') == ObjectId::npos; }
};

// The commands at the start of a push. Accepts only the forms that git's client sends, which are fewer than
// its server accepts.
class Push {
 public:
  // `body` is all the bytes received so far; parsing resumes where it stopped. Returns true once the
  // commands have ended. Throws Unreadable.
  bool Parse(std::string_view body);

  const std::vector<RefUpdate>& updates() const { return updates_; }
  bool Has(std::string_view capability) const { return capabilities_.contains(capability); }
  bool IsSigned() const { return section_ == Section::kAfterCertificate; }
  bool IsSha256() const { return Has("object-format=sha256"); }
  // Where the pack starts.
  size_t size() const { return size_; }

  // The reply from which git prints "[remote rejected]" for every ref, with the reasons that are given.
  std::string Rejection(const std::map<std::string, std::string>& reasons) const;
  // The refs that the server's reply calls updated.
  std::set<std::string> Accepted(std::string_view reply) const;

 private:
  enum class Section : uint8_t { kStart, kCommands, kCertificate, kAfterCertificate };

  void ParseLine(std::string_view line);
  void ParseCommand(std::string_view line);
  bool IsObjectId(std::string_view text) const;

  Section section_ = Section::kStart;
  std::set<std::string, std::less<>> capabilities_;
  std::vector<RefUpdate> updates_;
  std::set<std::string, std::less<>> refs_;
  size_t size_ = 0;
};

}  // namespace cordon::gateway::git
