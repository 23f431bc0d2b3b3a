#include "common/sys/working_set.h"

#include <link.h>
#include <malloc.h>
#include <sys/mman.h>

#include <span>

namespace cordon {

void TrimWorkingSet() {
  malloc_trim(0);
  const auto unmap_code = [](dl_phdr_info* object, size_t /*size*/, void* /*data*/) {
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
      madvise(reinterpret_cast<void*>(object->dlpi_addr + segment.p_vaddr), segment.p_memsz, MADV_DONTNEED);
    }
    return 1;  // The program is first, and other processes map its libraries anyway.
  };
  dl_iterate_phdr(unmap_code, nullptr);
}

}  // namespace cordon
