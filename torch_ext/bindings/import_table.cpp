#include "torch_ext/bindings/import_table.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <map>
#include <span>

namespace torch_mydev {
namespace {

template <class T>
T* At(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

class LoadedLibrary {
 public:
  explicit LoadedLibrary(const dl_phdr_info& info) : base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {
    for (const Elf64_Phdr& segment : segments_) {
      if (segment.p_type != PT_DYNAMIC) continue;
      for (const auto* entry = At<Elf64_Dyn>(base_ + segment.p_vaddr); entry->d_tag != DT_NULL; ++entry)
        dynamic_[entry->d_tag] = entry->d_un.d_val;
    }
  }

  bool Contains(const void* address) const {
    for (const Elf64_Phdr& segment : segments_) {
      if (segment.p_type == PT_LOAD && reinterpret_cast<uintptr_t>(address) - base_ - segment.p_vaddr < segment.p_memsz)
        return true;
    }
    return false;
  }

  int Rebind(std::string_view symbol, void* replacement) const {
    int count = 0;
    // The second table is for libraries built with -fno-plt.
    for (const auto table : {Relocations(DT_JMPREL, DT_PLTRELSZ), Relocations(DT_RELA, DT_RELASZ)}) {
      for (const Elf64_Rela& relocation : table) {
        const size_t index = ELF64_R_SYM(relocation.r_info);
        if (index != 0 && symbol == Table<char>(DT_STRTAB) + Table<Elf64_Sym>(DT_SYMTAB)[index].st_name)
          count += Write(base_ + relocation.r_offset, replacement) ? 1 : 0;
      }
    }
    return count;
  }

 private:
  template <class T>
  const T* Table(int tag) const {
    const uintptr_t address = dynamic_.at(tag);
    return At<T>(address < base_ ? base_ + address : address);  // Only glibc relocates these.
  }

  std::span<const Elf64_Rela> Relocations(int tag, int size_tag) const {
    if (!dynamic_.contains(tag)) return {};
    return {Table<Elf64_Rela>(tag), dynamic_.at(size_tag) / sizeof(Elf64_Rela)};
  }

  bool Write(uintptr_t slot, void* value) const {
    const uintptr_t page_size = getpagesize();
    const auto page_of = [&](uintptr_t address) { return address & ~(page_size - 1); };
    bool is_read_only = false;
    for (const Elf64_Phdr& segment : segments_) {
      const uintptr_t start = base_ + segment.p_vaddr;
      is_read_only |=
          segment.p_type == PT_GNU_RELRO && page_of(start) <= slot && slot < page_of(start + segment.p_memsz);
    }
    if (mprotect(At<void>(page_of(slot)), page_size, PROT_READ | PROT_WRITE) != 0) return false;
    *At<void*>(slot) = value;
    if (is_read_only) mprotect(At<void>(page_of(slot)), page_size, PROT_READ);
    return true;
  }

  uintptr_t base_;
  std::span<const Elf64_Phdr> segments_;
  std::map<int64_t, uintptr_t> dynamic_;
};

}  // namespace

int RebindImports(std::string_view symbol, void* replacement) {
  struct Search {
    std::string_view symbol;
    void* replacement;
    int count = 0;
  } search{symbol, replacement};
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) {
        auto& [symbol, replacement, count] = *static_cast<Search*>(data);
        if (const LoadedLibrary library(*info); !library.Contains(replacement))
          count += library.Rebind(symbol, replacement);
        return 0;
      },
      &search);
  return search.count;
}

}  // namespace torch_mydev
