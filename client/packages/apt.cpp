#include <algorithm>
#include <set>

#include "client/image/devcontainer.h"
#include "client/packages/managers.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/net/url.h"
#include "common/policy/guest.h"

namespace cordon::client {
namespace {

constexpr const char* kAptFolder = ".cordon/apt";

// A new sandbox has no lists of packages.
constexpr const char* kUpdateFirst = R"sh(#!/bin/sh
case " $* " in
  *" update "*) ;;
  *) ls /var/lib/apt/lists/*Packages* >/dev/null 2>&1 || /usr/bin/apt-get -qq update >&2 ;;
esac
exec "/usr/bin/${0##*/}" "$@"
)sh";

// The file, and then those of the folder in order, as apt reads them.
std::vector<fs::path> FileAndParts(const fs::path& file, const fs::path& folder) {
  std::error_code absent;
  std::vector<fs::path> files(fs::directory_iterator(folder, absent), fs::directory_iterator{});
  std::ranges::sort(files);
  files.insert(files.begin(), file);
  return files;
}

// Without its comments. Empty unless it is a list of sources, in either of apt's formats.
std::string ReadSources(const fs::path& file) {
  if (file.extension() != ".list" && file.extension() != ".sources") return "";
  const std::string whole = ReadConfigFile(file);
  std::string text;
  for (const auto line : Split(whole, '\n')) {
    if (!Trim(line).starts_with('#')) text.append(line.substr(0, line.find(" #"))).append("\n");
  }
  return text;
}

// In either format, a repository's URL is a word of its own.
bool IsRepositoryUrl(std::string_view word) {
  return word.starts_with("http://") || word.starts_with("https://");
}

// An image has its own sources, and anyone may have made it. So its hosts must be public.
void AllowSourcesOfImage(Registries& registries) {
  const fs::path etc = registries.image() / "etc/apt";
  std::set<std::string> urls;
  for (const fs::path& file : FileAndParts(etc / "sources.list", etc / "sources.list.d")) {
    if (!IsWithin(fs::weakly_canonical(file), fs::canonical(registries.image()))) continue;
    std::ranges::copy_if(WordsOf(ReadSources(file)), std::inserter(urls, urls.end()), IsRepositoryUrl);
  }
  if (urls.empty()) Fail("the image has no sources in /etc/apt");
  // With a dev container, a repository's author has chosen the image, and must not choose hosts as well.
  const bool is_authors = DevContainer::IsOne(registries.policy().image);
  for (const std::string& url : urls) {
    if (!is_authors || MatchesAnyGlob({"*.debian.org", "*.ubuntu.com"}, Url::Parse(url).origin.host))
      registries.AllowPublic(url);
  }
}

// Copies the host's sources and their keys into the home folder.
class AptSources {
 public:
  explicit AptSources(Registries& registries) : registries_(&registries) {
    const std::string printed = registries.Ask(
        "apt-config", {"shell", "list", "Dir::Etc::sourcelist/f", "lists", "Dir::Etc::sourceparts/d", "key",
                       "Dir::Etc::trusted/f", "keys", "Dir::Etc::trustedparts/d", "login",
                       "Dir::Etc::netrc/f", "logins", "Dir::Etc::netrcparts/d"});
    for (const auto line : Split(printed, '\n')) {
      if (const size_t equals = line.find("='"); equals != std::string_view::npos)
        places_[std::string(line.substr(0, equals))] = line.substr(equals + 2, line.size() - equals - 3);
    }
    for (const fs::path& file : FileAndParts(places_["login"], places_["logins"]))
      logins_ += ReadConfigFile(file) + "\n";
  }

  void Copy() {
    for (const fs::path& file : FileAndParts(places_["key"], places_["keys"])) CopyKey(file, "trusted.gpg.d");
    for (int number = 1000; const fs::path& file : FileAndParts(places_["list"], places_["lists"])) {
      const std::string text = ReadSources(file);
      if (!Trim(text).empty())
        Write(fmt::format("sources.list.d/{}{}", ++number, file.extension().native()), Rewritten(text));
    }
    if (urls_.empty()) Fail("apt's sources name no repository on the network");
  }

 private:
  void Write(const std::string& name, std::string content) {
    registries_->settings.home_files[fmt::format("{}/{}", kAptFolder, name)] = std::move(content);
  }

  // Returns its path inside.
  std::string CopyKey(const fs::path& file, std::string_view folder) {
    const std::string name = fmt::format("{}/{}-{}", folder, ++keys_, file.filename().native());
    std::error_code absent;
    if (fs::is_regular_file(file, absent)) Write(name, ReadFile(file, kMiB));
    return fmt::format("{}/{}/{}", guest::kHome, kAptFolder, name);
  }

  std::string RewrittenWord(std::string word, bool names_key) {
    // Cloud images keep the URL in a file of mirrors.
    if (word.starts_with("mirror+file:")) {
      const auto mirrors = WordsOf(ReadConfigFile(word.substr(word.find(':') + 1)));
      if (const auto first = std::ranges::find_if(mirrors, IsRepositoryUrl); first != mirrors.end())
        word = *first;
    }
    if (IsRepositoryUrl(word)) {
      if (!urls_.contains(word))
        urls_[word] = registries_->Allow(word, LoginInNetrc(logins_, word)).UrlWithLogin();
      return urls_[word];
    }
    const size_t start = word.find('/');
    if (!names_key || start == std::string::npos) return word;
    const size_t size = word.find(']', start) - start;
    return word.replace(start, size, CopyKey(word.substr(start, size), "keyrings"));
  }

  std::string Rewritten(const std::string& sources) {
    std::string text;
    for (const auto line : Split(sources, '\n')) {
      std::vector<std::string> words;
      const bool is_key_field = Lowercase(line).starts_with("signed-by:");
      for (const std::string& word : WordsOf(line))
        words.push_back(RewrittenWord(word, is_key_field || word.contains("signed-by=")));
      // A line that starts with a space continues a field.
      text += fmt::format("{}{}\n", line.starts_with(' ') && !words.empty() ? " " : "", Join(words, " "));
    }
    return text;
  }

  Registries* registries_;
  std::map<std::string, fs::path> places_;
  std::string logins_;
  std::map<std::string, std::string> urls_;  // Each as it is inside.
  int keys_ = 0;
};

}  // namespace

void SetUpApt(Registries& registries) {
  const std::string folder = fmt::format("{}/{}", guest::kHome, kAptFolder);
  auto& files = registries.settings.home_files;
  std::string config;
  if (registries.image().empty()) {
    AptSources(registries).Copy();
    config = fmt::format("Dir::Etc \"{}\";\n", folder);
    for (const char* name : {"apt.conf.d/.keep", "preferences.d/.keep"})
      files[fmt::format("{}/{}", kAptFolder, name)];
  } else {
    AllowSourcesOfImage(registries);
  }
  if (registries.policy().root) {
    // Its caches would only make the saved system larger.
    config += "Dir::Cache::pkgcache \"\";\nDir::Cache::srcpkgcache \"\";\n";
    for (const char* name : {".local/bin/apt", ".local/bin/apt-get"}) files[name] = kUpdateFirst;
    registries.settings.env["DEBIAN_FRONTEND"] = "noninteractive";
  } else {
    // The root is read-only, so apt keeps its lists and downloads in the home folder.
    config += fmt::format(
        "Dir::State \"{0}\";\nDir::Cache \"{0}\";\nDir::Log \"{0}\";\nDebug::NoLocking true;\n", folder);
    if (registries.image().empty()) config += fmt::format("Dir::State::status \"{}/status\";\n", folder);
    for (const char* name : {"status", "lists/partial/.keep", "archives/partial/.keep"})
      files[fmt::format("{}/{}", kAptFolder, name)];
  }
  files[fmt::format("{}/apt.conf", kAptFolder)] = config;
  registries.settings.env["APT_CONFIG"] = folder + "/apt.conf";
}

}  // namespace cordon::client
