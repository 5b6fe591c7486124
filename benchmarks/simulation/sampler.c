/* A plugin for qemu-user 7 and 8 that counts the instructions of a piece of work, and writes out a sample of them.
 *
 * The guest does each piece twice, with a call of getppid before, between and after. The first time is counted. The
 * second is cut into as many equal stretches as there are windows, and one window is taken at random from each.
 * The file has a line of 32-bit words for each window, and then "= COUNT". Thumb code is counted, but not sampled.
 *
 *     qemu-aarch64 -plugin sampler.so,out=PATH,windows=N PROGRAM
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Debian has no header for these. */
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, void (*callback)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*callback)(unsigned, void *), int flags, void *data);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t plugin, void (*callback)(uint64_t, unsigned, int64_t));
size_t qemu_plugin_tb_n_insns(void *block);
void *qemu_plugin_tb_get_insn(void *block, size_t index);
size_t qemu_plugin_insn_size(void *instruction);
const void *qemu_plugin_insn_data(void *instruction);
int qemu_plugin_version = 1;

enum { WINDOW = 500 };

typedef struct {
  size_t length;
  int is_thumb;
  uint32_t words[];
} block_copy;

static FILE *file;
static int64_t marker;
static uint64_t windows, marks, executed, total, stretch, stretches_done, window_start = UINT64_MAX;

static void choose_window(void) {
  window_start = stretches_done++ * stretch + (uint64_t)random() % (stretch - WINDOW + 1);
}

static void on_execution(unsigned cpu, void *data) {
  const block_copy *block = data;
  uint64_t first = executed;
  executed += block->length;
  for (uint64_t position = first; executed > window_start && position < executed; position++) {
    if (position < window_start) continue;
    if (!block->is_thumb) fprintf(file, "%08x ", block->words[position - first]);
    if (position + 1 == window_start + WINDOW) fputc('\n', file), choose_window();
  }
}

static void on_translation(uint64_t plugin, void *original) {
  size_t length = qemu_plugin_tb_n_insns(original);
  block_copy *block = calloc(1, sizeof *block + 4 * length);
  block->length = length;
  for (size_t index = 0; index < length; index++) {
    void *instruction = qemu_plugin_tb_get_insn(original, index);
    size_t bytes = qemu_plugin_insn_size(instruction);
    block->is_thumb |= bytes < 4;
    memcpy(block->words + index, qemu_plugin_insn_data(instruction), bytes);
  }
  qemu_plugin_register_vcpu_tb_exec_cb(original, on_execution, 0, block);
}

static void on_system_call(uint64_t plugin, unsigned cpu, int64_t number) {
  if (number != marker) return;
  if (marks % 3 == 1) {
    total = executed, stretches_done = 0;
    stretch = total / windows > WINDOW ? total / windows : WINDOW;
    choose_window();
  } else if (marks % 3 == 2) {
    window_start = UINT64_MAX;
    fprintf(file, "\n= %llu\n", (unsigned long long)total), fflush(file);
  }
  marks++, executed = 0;
}

int qemu_plugin_install(uint64_t plugin, const char *const *architecture, int count, char **options) {
  if (count != 2) return 1;
  marker = strcmp(*architecture, "arm") ? 173 : 64;
  file = fopen(options[0] + strlen("out="), "w"), windows = strtoull(options[1] + strlen("windows="), NULL, 10);
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
  qemu_plugin_register_vcpu_syscall_cb(plugin, on_system_call);
  return !file || !windows;
}
