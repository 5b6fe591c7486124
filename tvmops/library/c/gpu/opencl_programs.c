/* Builds OpenCL programs, and keeps their binaries in a folder between starts.
 *
 * A file is named after its source and device. It holds a checksum, then the binary. The checksum also covers the
 * source and the driver's version, since drivers may crash on a binary that is damaged or is not theirs. Any failure
 * of the cache only means building from source. */
#include <sys/stat.h>

#define TVMOPS_BUILD_OPTIONS "-w"
#define TVMOPS_MOST_BINARY_BYTES ((long)1 << 28)

/* FNV-1a, continued from `hash`. */
static uint64_t tvmops_hash(uint64_t hash, const void *data, size_t bytes) {
  for (const unsigned char *byte = data; bytes--; byte++) hash = (hash ^ *byte) * 0x100000001b3;
  return hash;
}

static uint64_t tvmops_hash_device(uint64_t hash, cl_device_id device, uint32_t property) {
  char text[1024] = "";
  clGetDeviceInfo(device, property, sizeof text - 1, text, NULL);
  return tvmops_hash(hash, text, strlen(text) + 1);
}

/* NULL unless the file is whole, and the driver takes it. */
static cl_program tvmops_read_program(cl_context context, cl_device_id device, const char *path, uint64_t identity) {
  FILE *file = fopen(path, "rbe");
  if (!file) return NULL;
  uint64_t checksum;
  long length = fseek(file, 0, SEEK_END) ? 0 : ftell(file) - (long)sizeof checksum;
  size_t bytes = (size_t)length;
  unsigned char *binary = length > 0 && length < TVMOPS_MOST_BINARY_BYTES ? malloc(bytes) : NULL;
  cl_program program = NULL;
  rewind(file);
  if (binary && fread(&checksum, sizeof checksum, 1, file) && fread(binary, bytes, 1, file) &&
      checksum == tvmops_hash(identity, binary, bytes))
    program = clCreateProgramWithBinary(context, 1, &device, &bytes, (const unsigned char *[]){binary}, NULL, NULL);
  fclose(file), free(binary);
  if (program && clBuildProgram(program, 1, &device, TVMOPS_BUILD_OPTIONS, NULL, NULL))
    clReleaseProgram(program), program = NULL;
  return program;
}

/* To be freed, or NULL. A program has one for each device of its context. */
static unsigned char *tvmops_binary_of(cl_program program, cl_device_id device, size_t *bytes) {
  size_t listed = 0;
  if (clGetProgramInfo(program, CL_PROGRAM_DEVICES, 0, NULL, &listed) || !listed) return NULL;
  size_t count = listed / sizeof device, own = 0, sizes[count];
  cl_device_id devices[count];
  unsigned char *binaries[count];
  memset(binaries, 0, sizeof binaries);
  if (clGetProgramInfo(program, CL_PROGRAM_DEVICES, sizeof devices, devices, NULL) ||
      clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes, NULL))
    return NULL;
  while (own < count && devices[own] != device) own++;
  if (own == count || !(*bytes = sizes[own]) || !(binaries[own] = malloc(*bytes))) return NULL;
  if (!clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binaries, binaries, NULL)) return binaries[own];
  free(binaries[own]);
  return NULL;
}

/* The file appears whole or not at all, whoever else is writing it. */
static void tvmops_write_program(cl_program program, cl_device_id device, const char *path, uint64_t identity) {
  char draft[strlen(path) + sizeof ".XXXXXX"];
  snprintf(draft, sizeof draft, "%s.XXXXXX", path);
  int file = mkostemp(draft, O_CLOEXEC);
  if (file < 0) return;
  size_t bytes = 0;
  unsigned char *binary = tvmops_binary_of(program, device, &bytes);
  uint64_t checksum = binary ? tvmops_hash(identity, binary, bytes) : 0;
  int is_whole = binary && write(file, &checksum, sizeof checksum) == (ssize_t)sizeof checksum &&
                 write(file, binary, bytes) == (ssize_t)bytes;
  if (close(file) || !is_whole || rename(draft, path)) unlink(draft);
  free(binary);
}

static int tvmops_compile(cl_context context, cl_device_id device, const tvmops_gpu_code *code, cl_program *program) {
  int32_t status;
  *program = clCreateProgramWithSource(context, 1, (const char *[]){code->text}, &code->bytes, &status);
  if (!status && (status = clBuildProgram(*program, 1, &device, TVMOPS_BUILD_OPTIONS, NULL, NULL)))
    clGetProgramBuildInfo(*program, device, CL_PROGRAM_BUILD_LOG, sizeof tvmops_log, tvmops_log, NULL);
  return status;
}

/* `cache` is a folder, or NULL. */
static int tvmops_build(cl_context context, cl_device_id device, const tvmops_gpu_code *code, const char *cache,
                        cl_program *program) {
  char path[4096];
  uint64_t name = tvmops_hash_device(tvmops_hash(0xcbf29ce484222325, code->text, code->bytes), device, CL_DEVICE_NAME);
  if (!cache || !*cache ||
      snprintf(path, sizeof path, "%s/tvmops-%016llx.bin", cache, (unsigned long long)name) >= (int)sizeof path)
    return tvmops_compile(context, device, code, program);
  uint64_t identity = tvmops_hash_device(tvmops_hash_device(name, device, CL_DEVICE_VERSION), device, CL_DRIVER_VERSION);
  if ((*program = tvmops_read_program(context, device, path, identity))) return TVMOPS_OK;
  int status = tvmops_compile(context, device, code, program);
  if (status) return status;
  mkdir(cache, 0700);
  tvmops_write_program(*program, device, path, identity);
  return TVMOPS_OK;
}
