/* What system_loader.c does, for a static runner, which has no dlopen. A plan's library is simple enough: it has no
 * constructors that matter and no thread-local data, and imports only a few functions on memory. */
#include <elf.h>
#include <link.h>

#if defined(__x86_64__)
enum { RELATIVE = R_X86_64_RELATIVE, ABSOLUTE = R_X86_64_64, DATA = R_X86_64_GLOB_DAT, CALL = R_X86_64_JUMP_SLOT };
#elif defined(__aarch64__)
enum { RELATIVE = R_AARCH64_RELATIVE, ABSOLUTE = R_AARCH64_ABS64, DATA = R_AARCH64_GLOB_DAT, CALL = R_AARCH64_JUMP_SLOT };
#else
enum { RELATIVE = R_ARM_RELATIVE, ABSOLUTE = R_ARM_ABS32, DATA = R_ARM_GLOB_DAT, CALL = R_ARM_JUMP_SLOT };
#endif
enum { PACKED_RELOCATIONS = 19, TYPE_BITS = sizeof(void *) == 8 ? 32 : 8 };

typedef tvmops_block Library;

/* 0 for one that is not here, which is right for a weak symbol. */
static uintptr_t imported(const char *name) {
  const struct {
    const char *name;
    void *function;
  } known[] = {{"memcpy", memcpy}, {"memmove", memmove}, {"memset", memset}, {"raise", raise}, {"abort", abort}};
  for (size_t index = 0; index < sizeof known / sizeof *known; index++)
    if (!strcmp(name, known[index].name)) return (uintptr_t)known[index].function;
  return 0;
}

/* Applies one section of relocations. Returns what it cannot resolve, or NULL. */
static const char *relocate(char *base, const char *file, const ElfW(Shdr) *sections, const ElfW(Shdr) *own) {
  const ElfW(Shdr) *table = &sections[own->sh_link];
  for (size_t at = own->sh_offset; at < own->sh_offset + own->sh_size; at += own->sh_entsize) {
    const ElfW(Rela) *entry = (const void *)(file + at);
    const ElfW(Sym) *symbol = (const ElfW(Sym) *)(file + table->sh_offset) + (entry->r_info >> TYPE_BITS);
    const char *name = file + sections[table->sh_link].sh_offset + symbol->st_name;
    uintptr_t *place = (uintptr_t *)(base + entry->r_offset), type = entry->r_info & ((1ull << TYPE_BITS) - 1);
    uintptr_t value = symbol->st_shndx || type == RELATIVE ? (uintptr_t)base + symbol->st_value : imported(name);
    if (!value && symbol->st_info >> 4 != STB_WEAK) return name;
    if (type != RELATIVE && type != ABSOLUTE && type != DATA && type != CALL) return "a kind of relocation";
    *place = value + (own->sh_type == SHT_RELA ? (uintptr_t)entry->r_addend : type == DATA || type == CALL ? 0 : *place);
  }
  return NULL;
}

static const tvmops_plan *open_library(Library *library, const Buffer *content) {
  const char *file = content->data, *lacking = NULL;
  const ElfW(Ehdr) *header = (const void *)file;
  if (content->bytes < sizeof *header || memcmp(file, ELFMAG, SELFMAG)) return fail("the library is not ELF"), NULL;
  const ElfW(Phdr) *segments = (const void *)(file + header->e_phoff), *end = segments + header->e_phnum;
  const ElfW(Shdr) *sections = (const void *)(file + header->e_shoff);
  size_t bytes = 0, page = (size_t)sysconf(_SC_PAGESIZE);
  for (const ElfW(Phdr) *each = segments; each < end; each++)
    if (each->p_type == PT_LOAD) bytes = each->p_vaddr + each->p_memsz;
  char *base = tvmops_map(bytes);
  if (!base) return fail(strerror(errno)), NULL;
  *library = (Library){base, bytes, 1};
  for (const ElfW(Phdr) *each = segments; each < end; each++)
    if (each->p_type == PT_LOAD) memcpy(base + each->p_vaddr, file + each->p_offset, each->p_filesz);

  const tvmops_plan *plan = NULL;
  for (const ElfW(Shdr) *each = sections; !lacking && each < sections + header->e_shnum; each++) {
    if (each->sh_type == SHT_REL || each->sh_type == SHT_RELA) lacking = relocate(base, file, sections, each);
    if (each->sh_type == PACKED_RELOCATIONS) lacking = "packed relocations";
    for (size_t at = 0; each->sh_type == SHT_DYNSYM && at < each->sh_size; at += each->sh_entsize) {
      const ElfW(Sym) *symbol = (const void *)(file + each->sh_offset + at);
      if (!strcmp(file + sections[each->sh_link].sh_offset + symbol->st_name, "tvmops_entry"))
        plan = (const void *)(base + symbol->st_value);
    }
  }
  for (const ElfW(Phdr) *each = segments; each < end; each++) {
    if (each->p_type != PT_LOAD || !(each->p_flags & PF_X)) continue;
    char *start = base + each->p_vaddr / page * page, *stop = base + each->p_vaddr + each->p_memsz;
    __builtin___clear_cache(start, stop);
    if (mprotect(start, (size_t)(stop - start), PROT_READ | PROT_EXEC)) lacking = "memory for code";
  }
  if (plan && !lacking) return plan;
  char message[256];
  snprintf(message, sizeof message, "cannot load the library, for lack of %s", lacking ? lacking : "tvmops_entry");
  return fail(message), NULL;
}

static void close_library(const Library *library) { tvmops_free(*library); }
