#include <sstream>

#include <boost/property_tree/ptree.hpp>
#include <boost/property_tree/xml_parser.hpp>

#include "client/packages/managers.h"
#include "common/base/error.h"
#include "common/base/text.h"

namespace cordon::client {
namespace {

namespace xml = boost::property_tree;
using Element = xml::ptree;

Element ReadMavenSettings(const fs::path& file) {
  std::istringstream text(ReadConfigFile(file));
  Element document;
  try {
    xml::read_xml(text, document, xml::xml_parser::trim_whitespace | xml::xml_parser::no_comments);
  } catch (const xml::xml_parser_error& error) {
    Fail("{}:{}: {}", file.native(), error.line(), error.message());
  }
  return document.get_child("settings", Element());
}

// Copies only what names a repository. The rest of the file may hold anything, such as a signing key's
// passphrase.
class MavenSettings {
 public:
  explicit MavenSettings(Registries& registries)
      : registries_(&registries), own_(ReadMavenSettings(registries.Home() / ".m2/settings.xml")) {}

  std::string ForInside() {
    bool mirrors_central = false;
    for (const auto& [tag, mirror] : ChildrenOf(own_, "mirrors")) {
      const std::string of = "," + Replaced(mirror.get("mirrorOf", ""), " ", "") + ",";
      mirrors_central = mirrors_central ||
                        ((of.contains(",central,") || of.contains(",*,") || of.contains(",external:*,")) &&
                         !of.contains("!central"));
      CopyRepository(mirror, inside_.add_child("settings.mirrors.mirror", {}));
    }
    for (const auto& [tag, profile] : ChildrenOf(own_, "profiles"))
      CopyProfile(profile, inside_.add_child("settings.profiles.profile", {}));
    inside_.put_child("settings.activeProfiles", ChildrenOf(own_, "activeProfiles"));
    if (!mirrors_central) registries_->Allow("https://repo.maven.apache.org/maven2");
    std::ostringstream text;
    xml::write_xml(text, inside_);
    return text.str();
  }

 private:
  static Element ChildrenOf(const Element& parent, const std::string& name) {
    return parent.get_child(name, Element());
  }

  RegistryLogin LoginOf(const std::string& id) const {
    for (const auto& [tag, server] : ChildrenOf(own_, "servers")) {
      if (server.get("id", "") != id) continue;
      const std::string password = registries_->Expanded(server.get("password", ""));
      if (password.starts_with('{') && password.ends_with('}'))
        Fail("the password of the server {} is encrypted; give it as ${{env.NAME}} instead", id);
      return {password, "Basic", registries_->Expanded(server.get("username", ""))};
    }
    return {};
  }

  void CopyRepository(const Element& from, Element& to) {
    for (const char* field : {"id", "mirrorOf", "blocked", "releases", "snapshots"}) {
      if (const auto value = from.get_child_optional(field)) to.put_child(field, *value);
    }
    const std::string url = registries_->Expanded(from.get("url", ""));
    to.put("url", url);
    if (!url.starts_with("http") || from.get("blocked", "") == "true") return;
    const Registry registry = registries_->Allow(url, LoginOf(from.get("id", "")));
    to.put("url", registry.url);
    if (registry.placeholder.empty()) return;
    Element& server = inside_.add_child("settings.servers.server", {});
    server.put("id", from.get("id", ""));
    server.put("username", registry.username);
    server.put("password", registry.placeholder);
  }

  void CopyProfile(const Element& from, Element& to) {
    to.put("id", from.get("id", ""));
    to.put("activation.activeByDefault", from.get("activation.activeByDefault", "false"));
    for (const std::string list : {"repositories", "pluginRepositories"}) {
      for (const auto& [tag, repository] : ChildrenOf(from, list))
        CopyRepository(repository, to.add_child(fmt::format("{}.{}", list, tag), {}));
    }
  }

  Registries* registries_;
  Element own_;
  Element inside_;
};

}  // namespace

void SetUpMaven(Registries& registries) {
  registries.settings.home_files[".m2/settings.xml"] = MavenSettings(registries).ForInside();
}

}  // namespace cordon::client
