// A CUDA driver that does no work. What it does not define comes from the simulator, to which it is linked.
#define _GNU_SOURCE
#include <dlfcn.h>

// As in NVIDIA's driver, asking for the current context only reads a thread-local.
static _Thread_local void* current_context;

int cuCtxGetCurrent(void** context) {
  *context = current_context;
  return 0;
}

int cuCtxSetCurrent(void* context) {
  current_context = context;
  return ((int (*)(void*))dlsym(RTLD_NEXT, "cuCtxSetCurrent"))(context);
}

int cuLaunchKernel(void) { return 0; }
int cuMemcpyDtoDAsync_v2(void) { return 0; }
int cuMemsetD8Async(void) { return 0; }
