// Memory for a test's call of an exported function. Each buffer touches a page that may not be read or written.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FILLER = 0xA5 };
typedef struct { unsigned char *pages, *data; size_t room, size; } Guarded;

static Guarded guarded(size_t size, int guard_start) {
  size_t page = sysconf(_SC_PAGESIZE), room = (size + page - 1) / page * page;
  unsigned char *block = mmap(NULL, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED || (room && mprotect(block + page, room, PROT_READ | PROT_WRITE))) exit(2);
  memset(block + page, FILLER, room);
  return (Guarded){block + page, block + page + (guard_start ? 0 : room - size), room, size};
}

// Read from the standard input. It cannot be written.
static Guarded input(size_t size, int guard_start) {
  Guarded x = guarded(size, guard_start);
  if (fread(x.data, 1, size, stdin) != size || (size && mprotect(x.pages, x.room, PROT_READ))) exit(3);
  return x;
}

static void check_beside(Guarded x) {
  for (unsigned char *at = x.pages; at < x.pages + x.room; at++)
    if ((at < x.data || at >= x.data + x.size) && *at != FILLER) exit(4);
}

static void print(Guarded x) {
  check_beside(x);
  fwrite(x.data, 1, x.size, stdout);
}
