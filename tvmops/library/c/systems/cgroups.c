/* How many cores the process's cgroups let it keep busy. */

/* Leaves `text` empty if the file cannot be read. */
static void tvmops_read_text(const char *path, char *text, size_t capacity) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  ssize_t length = file < 0 ? 0 : read(file, text, capacity - 1);
  text[length > 0 ? length : 0] = 0;
  if (file >= 0) close(file);
}

/* Not strtol, which new C libraries rename to a symbol that old ones lack. */
static int64_t tvmops_leading_number(const char *text) {
  int64_t number = 0;
  for (; *text >= '0' && *text <= '9'; text++) number = number * 10 + (*text - '0');
  return number;
}

static int tvmops_within_quota(int cores, const char *quota_text, const char *period_text) {
  int64_t quota = tvmops_leading_number(quota_text), period = tvmops_leading_number(period_text);
  return quota && period ? (int)min_of(cores, max_of(quota / period, 1)) : cores;
}

static int tvmops_within_quotas(int cores) {
  char groups[2048], path[sizeof groups + 32], quota[64], period[64];

  tvmops_read_text("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota, sizeof quota);
  tvmops_read_text("/sys/fs/cgroup/cpu/cpu.cfs_period_us", period, sizeof period);
  cores = tvmops_within_quota(cores, quota, period);

  /* Version 2: "QUOTA PERIOD" in this process's group and in each one above it. */
  tvmops_read_text("/proc/self/cgroup", groups, sizeof groups);
  char *group = strstr(groups, "0::/");
  for (char *end = group ? group + strcspn(group, "\n") : NULL; end; end = strrchr(group, '/')) {
    *end = 0;
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/cpu.max", group + strlen("0::"));
    tvmops_read_text(path, quota, sizeof quota);
    if (strchr(quota, ' ')) cores = tvmops_within_quota(cores, quota, strchr(quota, ' ') + 1);
  }
  return cores;
}
