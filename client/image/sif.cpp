#include "client/image/sif.h"

#include <unistd.h>

#include <array>
#include <bit>

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/policy/guest.h"

namespace cordon::client {
namespace {

static_assert(std::endian::native == std::endian::little, "as the format is");

struct [[gnu::packed]] SifHeader {
  std::array<char, 32> launch_script;
  std::array<char, 10> magic;
  std::array<char, 46> unused;
  uint64_t descriptor_count;
  uint64_t descriptors_offset;
};

struct [[gnu::packed]] SifDescriptor {
  uint32_t type;
  uint8_t is_used;
  std::array<char, 12> ids;
  uint64_t offset;
  uint64_t size;
  std::array<char, 168> times_and_name;
  // The rest depends on the type. These are a partition's.
  uint32_t file_system;
  uint32_t role;
  std::array<char, 376> unused;
};
static_assert(sizeof(SifDescriptor) == 585);

constexpr uint64_t kMostDescriptors = 65'536;
constexpr uint32_t kPartition = 0x4004;
constexpr uint32_t kPrimarySystem = 2;
constexpr uint32_t kOverlay = 4;
constexpr uint32_t kSquashFs = 1;

template <class T>
std::optional<T> ReadStruct(int file, uint64_t offset) {
  T value{};
  return pread(file, &value, sizeof value, static_cast<off_t>(offset)) == sizeof value ? std::optional(value)
                                                                                       : std::nullopt;
}

}  // namespace

bool IsSif(const fs::path& file) {
  if (!fs::is_regular_file(file)) return false;
  const auto header = ReadStruct<SifHeader>(*Open(file, O_RDONLY), 0);
  return header && std::string_view(header->magic.data(), header->magic.size()).starts_with("SIF_MAGIC");
}

Extent FindSifRoot(int file, const std::string& name) {
  const SifHeader header = ReadStruct<SifHeader>(file, 0).value_or(SifHeader());
  const auto size = static_cast<uint64_t>(StatusOf(file).st_size);
  std::optional<Extent> root;
  for (uint64_t index = 0; index < header.descriptor_count; ++index) {
    const auto entry =
        ReadStruct<SifDescriptor>(file, header.descriptors_offset + (index * sizeof(SifDescriptor)));
    if (!entry || index == kMostDescriptors ||
        (entry->is_used != 0 && (entry->offset > size || entry->size > size - entry->offset)))
      Fail(Code::kDamaged, "{} is cut short or damaged; fetch or build it again", name);
    if (entry->is_used == 0 || entry->type != kPartition) continue;
    if (entry->role == kOverlay)
      Fail("{} has an overlay, which would be left out; build an image that holds those files", name);
    if (entry->role == kPrimarySystem && entry->file_system == kSquashFs)
      root = Extent{file, entry->offset, entry->size};
  }
  if (!root) Fail("{} has no plain SquashFS root; build it with neither --encrypt nor --oci", name);
  return *root;
}

std::string SifConfiguration() {
  const json::array variables = {fmt::format("{}=/", guest::kApptainerVariable)};
  const json::array command = {"/.singularity.d/runscript"};
  return ToJson(json::object{{"config", json::object{{"Env", variables}, {"Cmd", command}}}});
}

}  // namespace cordon::client
