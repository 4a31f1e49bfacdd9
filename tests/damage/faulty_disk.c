// Preloaded into the hub. While the file $FAULT reads "CALL ERRNO PART", each "sync" or "write" to a file whose path has
// PART in it fails with ERRNO.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

static int fails(const char *call, int fd) {
    char failing[16], part[256], link[64], path[4096] = {0};
    int number;
    FILE *fault = fopen(getenv("FAULT"), "r");
    if (!fault) return 0;
    int fields = fscanf(fault, "%15s %d %255s", failing, &number, part);
    fclose(fault);
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (fields < 3 || strcmp(call, failing) || readlink(link, path, sizeof path - 1) < 0 || !strstr(path, part)) return 0;
    errno = number;
    return 1;
}

#define UNLESS_FAILING(call, name, ...) fails(call, fd) ? -1 : ((__typeof__(&name))dlsym(RTLD_NEXT, #name))(__VA_ARGS__)

int fsync(int fd) { return UNLESS_FAILING("sync", fsync, fd); }

int fdatasync(int fd) { return UNLESS_FAILING("sync", fdatasync, fd); }

ssize_t writev(int fd, const struct iovec *parts, int count) { return UNLESS_FAILING("write", writev, fd, parts, count); }

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t at) {
    return UNLESS_FAILING("write", pwrite64, fd, bytes, count, at);
}
