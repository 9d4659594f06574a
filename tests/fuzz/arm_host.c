// Stands in for CPython and NumPy, so that the runtime and a program for AArch64 can run under qemu-user.
// Arguments: a file that holds the buffers, the program as a shared library, and each buffer's offset.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct { char header[DATA_OFFSET]; void *data; } Array;
typedef struct { long size; Array *items; } List;

char _Py_NoneStruct;
long PyList_Size(List *list) { return list->size; }
Array *PyList_GetItem(List *list, long k) { return list->items + k; }
void *PyEval_SaveThread(void) { return NULL; }
void PyEval_RestoreThread(void *state) {}
int PyErr_CheckSignals(void) { return 0; }
void *PyErr_Occurred(void) { return NULL; }
void *PyErr_NoMemory(void) { abort(); }
void Py_IncRef(void *object) {}
void *PyObject_CallFunction(void *function, const char *format, ...) { abort(); }
void Py_DecRef(void *object) {}

int main(int argc, char **argv) {
  int file = open(argv[1], O_RDWR);
  char *memory = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  void *library = dlopen(argv[2], RTLD_NOW);
  if (!library) return fputs(dlerror(), stderr), 1;
  void *header[3] = {dlsym(library, "tinyfn_main")};
  List list = {argc - 2, calloc(argc - 2, sizeof(Array))};
  for (int k = 3; k < argc; k++) list.items[k - 3].data = memory + atol(argv[k]);
  list.items[argc - 3].data = header;
  ((void (*)(void))dlsym(library, "tinyfn_reset"))();
  return !((void *(*)(void *, List *))dlsym(library, "tinyfn_run"))(NULL, &list);
}
