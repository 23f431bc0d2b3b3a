#include "client/policy/keys.h"

#include <algorithm>
#include <array>

#include "client/image/cache.h"
#include "client/policy/agents.h"
#include "client/policy/credential_shapes.h"
#include "client/policy/host_rules.h"
#include "client/policy/lookup.h"
#include "client/policy/packages.h"
#include "client/policy/tiers.h"
#include "client/policy/values.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/net/url.h"
#include "common/policy/git_remote.h"

namespace cordon::client {
namespace {

using enum ValueType;
using In = const Input&;
using Names = std::vector<std::string>;

// How a field is read from an Input.

void AsText(std::string& field, In in) { field = in.Text(); }
void AsPath(std::string& field, In in) { field = in.Path(); }
void AsBool(bool& field, In in) { field = in.flag; }
void AsSecret(SecretSource& field, In in) { field = in.secret; }
void AsPorts(std::vector<uint16_t>& field, In in) { field = ParsePorts(in.texts); }
void AsList(Names& field, In in) { field.insert(field.end(), in.texts.begin(), in.texts.end()); }
template <auto parse>
constexpr auto kParsed = [](auto& field, In in) { field = parse(in.Text()); };

// How a field is written.

json::value Written(const std::string& text) { return json::string(text); }
json::value Written(bool flag) { return flag ? json::value(true) : json::value(); }
json::value Written(uint64_t number) { return number; }
json::value Written(double number) { return number; }
template <class T>
json::value Written(const std::vector<T>& items) {
  return json::array(items.begin(), items.end());
}
template <class T>
json::value Written(const std::optional<T>& value) {
  return value ? Written(*value) : json::value();
}
json::value Written(const SecretSource& secret) {
  if (!secret.env.empty()) return json::object{{"env", secret.env}};
  if (!secret.file.empty()) return json::object{{"file", secret.file}};
  if (!secret.command.empty()) return json::object{{"command", Written(secret.command)}};
  return {};
}
constexpr auto kAsItIs = [](const auto& field) { return Written(field); };

json::value WrittenSize(std::optional<uint64_t> bytes) {
  if (!bytes) return {};
  return Written(ParseSize(FormatSize(*bytes)) == *bytes ? FormatSize(*bytes) : std::to_string(*bytes));
}
json::value WrittenDuration(uint64_t ms) {
  return Written(ParseDuration(FormatDuration(ms)) == ms ? FormatDuration(ms) : fmt::format("{}ms", ms));
}
json::value WrittenTime(std::optional<int64_t> ms) { return ms ? Written(FormatTime(*ms)) : json::value(); }

template <class Owner, class Value>
Owner OwnerOf(Value Owner::* member);

// A key that is one field of a struct.
template <auto member, auto read, auto write = kAsItIs>
constexpr auto Member(KeyInfo info) {
  using Owner = decltype(OwnerOf(member));
  return KeyOf<Owner>{info, [](Owner& to, In in) { read(to.*member, in); },
                      [](const Owner& from) { return write(from.*member); }};
}

// A limit is checked as soon as it is set, so that the error names its line or flag.
template <auto member, auto parse, auto write = kAsItIs>
constexpr KeyOf<Limits> Limit(KeyInfo info) {
  return {info,
          [](Limits& to, In in) {
            to.*member = parse(in.Text());
            Validate(to);
          },
          [](const Limits& from) { return write(from.*member); }};
}

template <class T>
json::value NotWritten(const T& /*value*/) {
  return {};
}

Names ProviderNames() { return NamesIn(llm::Providers()); }
Names Runtimes() { return {"gvisor", "gvisor-kvm", "crun"}; }
Names Protocols() { return {"tcp", "udp"}; }
Names AlarmActions() { return {"record", "kill"}; }
Names TimeoutActions() { return {"kill", "pause"}; }
Names LiveOutputModes() { return {"pass", "mask", "stop"}; }

json::value WrittenPublished(const std::vector<PublishedPort>& ports) {
  json::array texts;
  for (const auto& [outside, inside] : ports) texts.emplace_back(fmt::format("{}:{}", outside, inside));
  return texts;
}

template <const std::string_view* on>
constexpr KeyOf<AlarmTable> AlarmKey(std::string_view help) {
  return {{*on, kNonEmptyList, help},
          [](AlarmTable& to, In in) {
            for (const auto& pattern : in.texts)
              to.rules.push_back({std::string(*on), AlarmPattern(*on, pattern)});
          },
          [](const AlarmTable& from) {
            return from.rules.at(0).on == *on ? Written(from.rules[0].pattern) : json::value();
          }};
}
constexpr std::string_view kOnExec = "exec";
constexpr std::string_view kOnOpen = "open";
constexpr std::string_view kOnCall = "call";

// Each key is {name, type, help, default, flag, required, choices}, and then how it is read and written.

constexpr auto kSecretKeys = std::to_array<KeyOf<SecretSource>>({
    {{"env", kText, "The name of one of your variables"},
     [](SecretSource& to, In in) {
       to.env = in.Text().substr(in.Text().starts_with('$') ? 1 : 0);
       // The error does not quote the text, which is often the secret itself.
       if (!IsVariableName(to.env)) Fail("`env` takes a variable's name, not its value");
     },
     NotWritten},
    Member<&SecretSource::file, AsPath>({"file", kText, "A file that holds the secret"}),
    Member<&SecretSource::command, AsList>(
        {"command", kList, "A program that prints the secret, and its arguments"}),
});

constexpr auto kTopKeys = std::to_array<KeyOf<Policy>>({
    // Not written: the writer shows what the tier has set instead.
    {{"tier", kText, "Start from a preset: untrusted, standard or trusted", "standard", "tier NAME", false,
      TierNames},
     [](Policy& to, In in) { to.tier = TierPreset(in.Text()).tier; },
     NotWritten},
    Member<&Policy::agent, [](std::string& to, In in) { to = FindAgent(*in.environment, in.Text()).name; }>(
        {"agent", kText,
         "Set up for an agent, with your own install of it: a preset such as claude, or any program on your "
         "PATH",
         "", "agent NAME"}),
    Member<&Policy::bring, [](std::optional<bool>& to, In in) { to = in.flag; },
           [](std::optional<bool> brings) { return brings ? json::value(*brings) : json::value(); }>(
        {"bring", kBool, "Bring your agent's and git's settings, your locale and your toolchains",
         "only for an agent", "bring"}),
    Member<&Policy::keep_home, AsBool>(
        {"keep_home", kBool, "Keep the home folder for `cordon resume`", "only for an agent", "keep-home"}),
    Member<&Policy::root, AsBool>(
        {"root", kBool, "Be root inside, with sudo and a root file system that can be changed", "", "root"}),
    Member<&Policy::pauses_on_timeout,
           [](bool& to, In in) { to = OneOf(in.Text(), TimeoutActions()) == "pause"; },
           [](bool pauses) { return pauses ? json::value("pause") : json::value(); }>(
        {"on_timeout", kText, "What the time limit does: kill or pause", "kill", "on-timeout ACTION", false,
         TimeoutActions}),
    Member<&Policy::workdir, AsText>(
        {"workdir", kText, "The folder that the command starts in", "the workspace", "workdir DIR"}),
    {{"caches", kList, "Keep a folder between this project's runs: NAME:PATH, or a package manager's name",
      "", "cache NAME[:PATH]"},
     [](Policy& to, In in) {
       for (const auto& cache : in.texts) AddCache(to, cache);
     },
     [](const Policy& from) {
       Names texts;
       for (const auto& [name, target] : from.caches) texts.push_back(fmt::format("{}:{}", name, target));
       return Written(texts);
     }},
    Member<&Policy::runtime, [](std::string& to, In in) { to = Lowercase(Trim(in.Text())); }>(
        {"runtime", kText, "A runtime that the administrator lists", "gvisor", "runtime NAME", false,
         Runtimes}),
    Member<&Policy::image,
           [](std::string& to, In in) { to = NormalImage(*in.environment, in.Text(), in.folder); }>(
        {"image", kText, "The root: a registry's image, an archive, a .sif, a devcontainer.json or a folder",
         "the host's /usr", "image IMAGE"}),
    Member<&Policy::prices, AsPath>(
        {"prices", kText, "A file of prices to use before the built-in ones", "", "prices FILE"}),
    {{"packages", kList,
      "Let package managers read from your registries: npm, yarn, pnpm, bun, pip, uv, conda, cargo, go, "
      "maven, gem or apt",
      "", "packages LIST"},
     [](Policy& to, In in) {
       for (const auto& names : in.texts) AddPackages(to, names);
     },
     [](const Policy& from) { return Written(from.packages); }},
    {{"publish", kPorts, "Bring a port of the sandbox to this host's loopback", "", "publish [OUTSIDE:]PORT"},
     [](Policy& to, In in) {
       for (const auto& port : in.texts) to.publish.push_back(ParsePublished(port));
     },
     [](const Policy& from) { return WrittenPublished(from.publish); }},
    Member<&Policy::publish_to_all, AsBool>({"publish_to_all", kBool,
                                             "Let every user of this host connect to the published ports", "",
                                             "publish-to-all"}),
    Member<&Policy::alarms, AsBool, [](bool on) { return on ? json::value() : json::value(false); }>(
        {"alarms", kBool, "Watch the sandbox's system calls for alarms", "true"}),
});

constexpr auto kWorkspaceKeys = std::to_array<KeyOf<Workspace>>({
    Member<&Workspace::path, AsPath>(
        {"path", kText,
         "The folder to work in, at its own path and as /work; changes are kept apart for `cordon apply`", "",
         "workspace DIR"}),
    Member<&Workspace::in_place, AsBool>(
        {"in_place", kBool, "Let the run change the workspace directly", "", "in-place"}),
    Member<&Workspace::hide, AsList>(
        {"hide", kList, "Make matching files of the workspace unreadable", "", "hide GLOB"}),
    Member<&Workspace::show, AsList>(
        {"show", kList, "Do not hide matching well-known secret files", "", "show GLOB"}),
    Member<&Workspace::protect, AsList>({"protect", kList,
                                         "Withhold changes to matching files; in place, make them read-only",
                                         "", "protect GLOB"}),
    Member<&Workspace::allow_home, AsBool>(
        {"allow_home", kBool, "Take a home folder as the workspace", "", "allow-home"}),
});

constexpr auto kLimitKeys = std::to_array<KeyOf<Limits>>({
    Limit<&Limits::memory, ParseSize, WrittenSize>(
        {"memory", kScalar, "Memory, with no swap", "4GiB", "memory SIZE"}),
    Limit<&Limits::cpus, ParseNumber>({"cpus", kScalar, "Processors, such as 0.5", "a fair share", "cpus N"}),
    Limit<&Limits::pids, ParseCount>({"pids", kScalar, "Processes and threads", "512", "pids N"}),
    Limit<&Limits::descriptors, ParseCount>(
        {"descriptors", kScalar, "Open files for each process", "1024", "descriptors N"}),
    Limit<&Limits::disk, ParseSize, WrittenSize>({"disk", kScalar, "Disk space", "10GiB", "disk SIZE"}),
    Limit<&Limits::timeout_ms, ParseDuration, WrittenDuration>(
        {"timeout", kScalar, "Wall-clock time, such as 90s or 1h30m", "4h", "timeout TIME"}),
    Limit<&Limits::budget, ParseDollars>(
        {"budget", kScalar, "Dollars that the run may spend on models", "no limit", "budget USD"}),
    Limit<&Limits::connections, ParseCount>(
        {"connections", kScalar, "Connections open at once", "256", "connections N"}),
    Limit<&Limits::connections_per_second, ParseCount>({"connections_per_second", kScalar,
                                                        "New connections in a second", "1000",
                                                        "connections-per-second N"}),
    Limit<&Limits::upload, ParseSize, WrittenSize>(
        {"upload", kScalar, "Bytes that the gateway may send out", "no limit", "upload SIZE"}),
    Limit<&Limits::output, ParseSize, WrittenSize>(
        {"output", kScalar, "Bytes of stdout and stderr", "no limit", "output SIZE"}),
    Limit<&Limits::bandwidth, ParseRate, WrittenSize>(
        {"bandwidth", kScalar, "The network's rate each way, such as 10MB/s or 80Mbit", "no limit",
         "bandwidth RATE"}),
});

constexpr auto kMountKeys = std::to_array<KeyOf<Mount>>({
    Member<&Mount::source, AsPath>({"source", kText, "The path on the host", "", "", true}),
    Member<&Mount::target, AsText>({"target", kText, "The absolute path in the sandbox", "", "", true}),
    Member<&Mount::writable, AsBool>(
        {"writable", kBool, "Make the folder copy-on-write, and review it with the workspace"}),
});

constexpr auto kLlmKeys = std::to_array<KeyOf<LlmPolicy>>({
    {{"provider", kText, "The kind of API, for an upstream with a name of its own", "the table's name", "",
      false, ProviderNames},
     [](LlmPolicy& to, In in) { to.provider = FindProvider(in.Text()).name; },
     [](const LlmPolicy& from) { return Written(from.provider); }},
    {{"upstream", kText, "The API's base URL", "the provider's, or your base URL variable"},
     [](LlmPolicy& to, In in) { SetUpstream(to, in.Text()); },
     [](const LlmPolicy& from) { return Written(from.upstream); }},
    Member<&LlmPolicy::region, AsText>({"region", kText, "For bedrock and vertex", "your tools' own"}),
    Member<&LlmPolicy::project, AsText>({"project", kText,
                                         "For vertex and code-assist: the only one that calls may name",
                                         "your tools' own"}),
    Member<&LlmPolicy::profile, AsText>(
        {"profile", kText, "For bedrock: the AWS profile", "your tools' own"}),
    {{"secret", kSecretOrFalse, "The API key, or false to send none",
      "the provider's usual variable or your login, for its usual host or your base URL variable"},
     [](LlmPolicy& to, In in) {
       to.secret = in.secret;
       to.keyless = !in.flag;
     },
     [](const LlmPolicy& from) {
       return from.secret || !from.login.empty() ? Written(from.secret) : json::value(false);
     }},
    {{"models", kNonEmptyList, "Refuse calls to other models; the client still chooses", "any", "model GLOB"},
     [](LlmPolicy& to, In in) {
       for (const auto& pattern : in.texts) AddModel(to, pattern);
     },
     [](const LlmPolicy& from) { return Written(from.models); }},
    {{"features", kList, "Allow a hosted tool such as web_search, or a field or header that a refusal names",
      "", "feature NAME"},
     [](LlmPolicy& to, In in) {
       for (const auto& name : in.texts) AddFeature(to, name);
     },
     [](const LlmPolicy& from) { return Written(from.features); }},
    Member<&LlmPolicy::max_usd, kParsed<ParseDollars>>(
        {"max_usd", kScalar, "Dollars to spend with this provider", "no limit"}),
    Member<&LlmPolicy::max_total_tokens, kParsed<ParseCount>>(
        {"max_total_tokens", kScalar, "Tokens in the whole run", "no limit"}),
    Member<&LlmPolicy::max_requests, kParsed<ParseCount>>(
        {"max_requests", kScalar, "Calls in the whole run", "no limit"}),
    Member<&LlmPolicy::requests_per_minute, kParsed<ParseCount>>(
        {"requests_per_minute", kScalar, "Calls in any minute", "no limit"}),
});

constexpr auto kGitKeys = std::to_array<KeyOf<GitPolicy>>({
    Member<&GitPolicy::given_url, AsText>(
        {"url", kText, "The repository, in any form that git takes", "", "", true}),
    Member<&GitPolicy::push, AsList>({"push", kList, "Let git push matching branches", "", "push GLOB"}),
    Member<&GitPolicy::allow_force, AsBool>(
        {"allow_force", kBool, "Let a push rewind a ref that the run did not create", "", "allow-force"}),
    Member<&GitPolicy::allow_delete, AsBool>(
        {"allow_delete", kBool, "Let a push delete a ref that the run did not create", "", "allow-delete"}),
    Member<&GitPolicy::secret, AsSecret>({"secret", kSecret, "The token, or a GitHub App's key",
                                          "your variable for github.com or gitlab.com"}),
    Member<&GitPolicy::username, AsText,
           [](const std::string& name) {
             return name == GitPolicy().username ? json::value() : Written(name);
           }>({"username", kText, "The user name to send with the token", "x-access-token"}),
    Member<&GitPolicy::github_app, AsText>(
        {"github_app", kScalar, "The id of a GitHub App to mint tokens for"}),
});

constexpr auto kAllowKeys = std::to_array<KeyOf<AllowRule>>({
    Member<&AllowRule::host, AsText>(
        {"host", kText, "A name, *.domain or *, perhaps with a port", "", "", true}),
    Member<&AllowRule::ports, AsPorts>({"ports", kPorts, "The ports to allow", "80 and 443"}),
    Member<&AllowRule::is_private, AsBool>({"private", kBool, "Let the host have a private address"}),
    Member<&AllowRule::methods,
           [](Names& to, In in) { std::ranges::transform(in.texts, std::back_inserter(to), ParseMethod); }>(
        {"methods", kNonEmptyList, "The HTTP methods to allow", "any"}),
    Member<&AllowRule::paths, AsList>({"paths", kNonEmptyList, "Globs of the paths to allow", "any"}),
    Member<&AllowRule::secret, AsSecret>(
        {"secret", kSecret, "A credential that the gateway sends in place of the placeholder"}),
    Member<&AllowRule::placeholder, AsText>(
        {"placeholder", kText, "The agent's variable for the placeholder", "the secret's own variable"}),
    {{"header", kText, "The header in which the placeholder is swapped", "Authorization"},
     [](AllowRule& to, In in) { to.header = in.Text(); },
     [](const AllowRule& from) { return from.secret ? Written(from.header) : json::value(); }},
    Member<&AllowRule::scheme, [](std::optional<std::string>& to,
                                  In in) { to = Trim(in.Text()).empty() ? "none" : Trim(in.Text()); }>(
        {"scheme", kText, "What the gateway sends before the secret, such as Bearer, Basic or none",
         "Bearer in Authorization, else none"}),
    Member<&AllowRule::username, AsText>(
        {"username", kText, "For the scheme Basic: the user whose password the secret is"}),
    Member<&AllowRule::follow_redirects, AsBool>(
        {"follow_redirects", kBool, "Fetch a download that the host redirects to a host with no rule"}),
    Member<&AllowRule::ask, AsBool>({"ask", kBool, "Hold each request until you grant it"}),
    {{"ask_timeout", kScalar, "How long to hold a request", "1m"},
     [](AllowRule& to, In in) { to.ask_timeout_ms = ParseDuration(in.Text()); },
     [](const AllowRule& from) { return from.ask ? WrittenDuration(from.ask_timeout_ms) : json::value(); }},
    Member<&AllowRule::uses, kParsed<ParseCount>>(
        {"uses", kScalar, "How many connections or requests to allow", "no limit"}),
    Member<&AllowRule::from_ms, kParsed<ParseMoment>, WrittenTime>(
        {"from", kScalar, "When the rule starts: a time, or a duration from now"}),
    Member<&AllowRule::until_ms, kParsed<ParseMoment>, WrittenTime>(
        {"until", kScalar, "When the rule ends: a time, or a duration from now"}),
});

constexpr auto kDenyKeys = std::to_array<KeyOf<DenyRule>>({
    Member<&DenyRule::host, AsText>(
        {"host", kText, "A name, *.domain, * or a range of addresses", "", "", true}),
    Member<&DenyRule::ports, AsPorts>({"ports", kPorts, "The ports to deny", "all"}),
});

constexpr auto kDirectKeys = std::to_array<KeyOf<DirectRule>>({
    Member<&DirectRule::range, kParsed<Ipv4Range::Parse>,
           [](const Ipv4Range& range) { return Written(range.ToString()); }>(
        {"range", kText, "IPv4 addresses, such as 10.9.0.0/24", "", "", true}),
    Member<&DirectRule::ports, AsPorts>({"ports", kPorts, "The ports to allow", "", "", true}),
    Member<&DirectRule::udp, kParsed<ParseProtocol>,
           [](bool udp) { return json::value(udp ? "udp" : "tcp"); }>(
        {"protocol", kText, "tcp or udp", "tcp", "", false, Protocols}),
});

constexpr auto kAlarmKeys = std::to_array<KeyOf<AlarmTable>>({
    AlarmKey<&kOnExec>("Globs of programs that are started"),
    AlarmKey<&kOnOpen>("Globs of files that are opened"),
    AlarmKey<&kOnCall>("Globs of system calls"),
    Member<&AlarmTable::kills, [](bool& to, In in) { to = OneOf(in.Text(), AlarmActions()) == "kill"; },
           [](bool kills) { return json::value(kills ? "kill" : "record"); }>(
        {"action", kText, "record, or kill the run", "record", "", false, AlarmActions}),
});

constexpr auto kOutputKeys = std::to_array<KeyOf<OutputPolicy>>({
    Member<&OutputPolicy::live, [](std::string& to, In in) { to = OneOf(in.Text(), LiveOutputModes()); },
           [](const std::string& mode) { return mode == "pass" ? json::value() : Written(mode); }>(
        {"live", kText, "What to do with a credential in live output: pass, mask or stop", "pass", "", false,
         LiveOutputModes}),
    Member<&OutputPolicy::patterns,
           [](Names& to, In in) {
             AsList(to, in);
             const CredentialShapes checked(to);
           }>({"patterns", kList, "More shapes of credentials, as RE2 patterns"}),
});

void AsUrl(std::string& field, In in) { field = Url::Parse(in.Text()).ToString(); }

template <uint64_t AuthorizePolicy::* member>
json::value WrittenUnlessDefault(uint64_t ms) {
  return ms == AuthorizePolicy().*member ? json::value() : WrittenDuration(ms);
}

constexpr auto kAuthorizeKeys = std::to_array<KeyOf<AuthorizePolicy>>({
    Member<&AuthorizePolicy::opa, AsUrl>(
        {"opa", kText, "The URL of the document in OPA's data API that decides"}),
    Member<&AuthorizePolicy::openfga, AsUrl>({"openfga", kText, "The URL of the OpenFGA store to check in"}),
    Member<&AuthorizePolicy::model, AsText>(
        {"model", kText, "The id of an OpenFGA authorization model", "the store's latest"}),
    Member<&AuthorizePolicy::subject, AsText>({"subject", kText, "Whom the run acts for", "user:YOUR_LOGIN"}),
    Member<&AuthorizePolicy::secret, AsSecret>({"secret", kSecret, "A bearer token for the engine"}),
    Member<&AuthorizePolicy::cache_ms, kParsed<ParseDuration>,
           WrittenUnlessDefault<&AuthorizePolicy::cache_ms>>(
        {"cache", kScalar, "How long an answer holds", "10s"}),
    Member<&AuthorizePolicy::timeout_ms, kParsed<ParseDuration>,
           WrittenUnlessDefault<&AuthorizePolicy::timeout_ms>>(
        {"timeout", kScalar, "How long the engine has to answer", "2s"}),
});

constexpr auto kTopFlags = std::to_array<EntryFlag>({
    {"no-bring", "Bring none of your settings or toolchains to an agent",
     [](Policy& to, In /*in*/) { to.bring = false; }},
    {"no-publish", "Publish none of the ports that a policy or a snapshot would",
     [](Policy& to, In /*in*/) { to.publish.clear(); }},
});
constexpr auto kMountFlags = std::to_array<EntryFlag>({
    {"mount SRC:DST", "Show a host file or folder, read-only; with :rw, a folder copy-on-write",
     [](Policy& to, In in) { ApplyMount(*in.environment, to, in.Text()); }},
});
constexpr auto kEnvFlags = std::to_array<EntryFlag>({
    {"env K=V", "Set a variable; K alone copies yours",
     [](Policy& to, In in) { ApplyEnv(*in.environment, to, in.Text()); }},
});
constexpr auto kLlmFlags = std::to_array<EntryFlag>({
    {"llm [NAME:]PROVIDER[=URL]",
     "Open a provider's API, with a token in place of your key: anthropic, openai, gemini, bedrock, vertex, "
     "azure, openrouter, chatgpt or code-assist",
     [](Policy& to, In in) { ApplyLlm(to, in.Text()); }},
});
constexpr auto kGitFlags = std::to_array<EntryFlag>({
    {"git URL", "Let git fetch a repository", [](Policy& to, In in) { ApplyGit(to, in.Text()); }},
});
constexpr auto kAllowFlags = std::to_array<EntryFlag>({
    {"allow HOST[:PORT]", "Let programs reach a host, or *.domain (ports 80 and 443)",
     [](Policy& to, In in) { ApplyAllow(to, in.Text(), false); }},
    {"allow-private HOST[:PORT]", "The same, for a host with a private address",
     [](Policy& to, In in) { ApplyAllow(to, in.Text(), true); }},
});
constexpr auto kDenyFlags = std::to_array<EntryFlag>({
    {"deny HOST[:PORT]", "Refuse a host or a range, whatever allows it",
     [](Policy& to, In in) { SetHost(to.deny.emplace_back(DenyRule{.origin = "--deny"}), in.Text()); }},
});
constexpr auto kDirectFlags = std::to_array<EntryFlag>({
    {"direct RANGE:PORTS[/udp]", "Let packets pass to addresses, if the administrator permits",
     [](Policy& to, In in) { to.direct.push_back(ParseDirect(in.Text())); }},
});

// How each section's entries are listed, edited and added.

std::vector<Entry<Policy>> ListWhole(const Policy& policy) { return {{policy}}; }
std::vector<Policy*> EditWhole(Policy& policy) { return {&policy}; }

template <auto member, class T, size_t size>
constexpr Section<T> TableSection(std::string_view name, std::string_view help,
                                  const std::array<KeyOf<T>, size>& keys) {
  return {{name, Shape::kTable, help},
          keys,
          [](const Policy& policy) { return std::vector<Entry<T>>{{policy.*member}}; },
          [](Policy& policy) { return std::vector<T*>{&(policy.*member)}; }};
}

template <class T, std::vector<T> Policy::* member>
std::vector<Entry<T>> ListItems(const Policy& policy) {
  std::vector<Entry<T>> entries;
  for (const T& item : policy.*member) {
    if constexpr (requires { item.origin; }) {
      // The key `packages` makes those rules again.
      if (item.origin != kPackagesOrigin) entries.push_back({item, item.origin});
    } else {
      entries.push_back({item});
    }
  }
  return entries;
}

std::vector<Entry<LlmPolicy>> ListProviders(const Policy& policy) {
  std::vector<Entry<LlmPolicy>> entries;
  entries.reserve(policy.llm.size());
  for (const auto& [name, llm] : policy.llm) entries.push_back({llm, name});
  return entries;
}

std::vector<Entry<AlarmTable>> ListAlarms(const Policy& policy) {
  std::vector<Entry<AlarmTable>> entries;
  entries.reserve(policy.alarm.size());
  for (const AlarmRule& rule : policy.alarm) entries.push_back({{{rule}, rule.kills}});
  return entries;
}

std::vector<LlmPolicy*> EditProviders(Policy& policy) {
  std::vector<LlmPolicy*> entries;
  entries.reserve(policy.llm.size());
  for (auto& [name, llm] : policy.llm) entries.push_back(&llm);
  return entries;
}

std::vector<GitPolicy*> EditRepositories(Policy& policy) {
  std::vector<GitPolicy*> entries;
  entries.reserve(policy.git.size());
  for (GitPolicy& git : policy.git) entries.push_back(&git);
  return entries;
}

void AddMountEntry(Policy& policy, Mount mount, const EntrySource& /*source*/) {
  AddMount(policy, std::move(mount));
}

void AddProvider(Policy& policy, LlmPolicy llm, const EntrySource& source) {
  Validate(llm);
  FindProvider(llm.ProviderOr(source.name));
  if (!policy.llm.emplace(source.name, std::move(llm)).second) Fail("{} is given twice", source.name);
}

void AddRepository(Policy& policy, GitPolicy git, const EntrySource& /*source*/) {
  git.url = HttpsRemote(git.given_url);
  Validate(policy.git.emplace_back(std::move(git)));
}

// `host` still holds the text from the file, which may include a port.
void ParseHost(auto& rule, const EntrySource& source) {
  const std::string text = rule.host;
  if (source.keys.contains("ports") && HostSpec::Parse(text).port)
    Fail("give the port in `host` or in `ports`, not both");
  SetHost(rule, text);
  rule.origin = source.place;
}

void AddAllowRule(Policy& policy, AllowRule rule, const EntrySource& source) {
  ParseHost(rule, source);
  if (rule.placeholder.empty()) rule.placeholder = rule.secret.env;
  if (!rule.placeholder.empty() && !IsVariableName(rule.placeholder))
    Fail("`placeholder` takes a variable's name");
  Validate(policy.allow.emplace_back(std::move(rule)));
}

void AddDenyRule(Policy& policy, DenyRule rule, const EntrySource& source) {
  ParseHost(policy.deny.emplace_back(std::move(rule)), source);
}

void AddDirectRule(Policy& policy, DirectRule rule, const EntrySource& /*source*/) {
  Validate(policy.direct.emplace_back(std::move(rule)));
}

void AddAlarms(Policy& policy, AlarmTable table, const EntrySource& /*source*/) {
  if (table.rules.empty()) Fail("an alarm needs exec, open or call");
  for (AlarmRule& rule : table.rules) policy.alarm.emplace_back(std::move(rule)).kills = table.kills;
}

constexpr Sections kSections = {
    Section<Policy>{{"", Shape::kTop, "", kTopFlags}, kTopKeys, ListWhole, EditWhole},
    TableSection<&Policy::workspace>("workspace", "The folder that the run works in", kWorkspaceKeys),
    TableSection<&Policy::limits>("limits", "The most that the run may use", kLimitKeys),
    Section<Mount>{{"mount", Shape::kArray, "A host file or folder to show", kMountFlags},
                   kMountKeys,
                   ListItems<Mount, &Policy::mounts>,
                   nullptr,
                   AddMountEntry},
    Section<Policy>{{"env", Shape::kVariables, "The command's environment variables", kEnvFlags}},
    Section<LlmPolicy>{{"llm", Shape::kPerProvider, "A model provider that the run may call", kLlmFlags,
                        "there is no provider for it to apply to; add --llm or --agent"},
                       kLlmKeys,
                       ListProviders,
                       EditProviders,
                       AddProvider},
    Section<GitPolicy>{{"git", Shape::kArray, "A repository that git may reach", kGitFlags,
                        "there is no repository for it to apply to; add --git URL"},
                       kGitKeys,
                       ListItems<GitPolicy, &Policy::git>,
                       EditRepositories,
                       AddRepository},
    Section<AllowRule>{{"allow", Shape::kRules, "A host that programs may reach", kAllowFlags},
                       kAllowKeys,
                       ListItems<AllowRule, &Policy::allow>,
                       nullptr,
                       AddAllowRule},
    Section<DenyRule>{{"deny", Shape::kRules, "A host that no rule or grant can allow", kDenyFlags},
                      kDenyKeys,
                      ListItems<DenyRule, &Policy::deny>,
                      nullptr,
                      AddDenyRule},
    Section<DirectRule>{{"direct", Shape::kArray, "Packets that bypass the gateway", kDirectFlags},
                        kDirectKeys,
                        ListItems<DirectRule, &Policy::direct>,
                        nullptr,
                        AddDirectRule},
    TableSection<&Policy::authorize>(
        "authorize", "Your own policy engine, which must agree to what the policy allows", kAuthorizeKeys),
    Section<AlarmTable>{{"alarm", Shape::kArray, "What to record, or to kill the run for"},
                        kAlarmKeys,
                        ListAlarms,
                        nullptr,
                        AddAlarms},
    TableSection<&Policy::output>("output", "Credentials in the command's output", kOutputKeys),
};

}  // namespace

const Sections& PolicySections() { return kSections; }

std::span<const KeyOf<SecretSource>> SecretKeys() { return kSecretKeys; }

}  // namespace cordon::client
