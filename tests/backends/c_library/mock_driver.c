/* Stands in for libcuda.so.1, under the declarations of NVIDIA's own header. It runs no kernel: it
 * writes down each graph, and answers a launch with the bytes of the file `report`.
 *
 * A module is a string with the width of each of its kernel's arguments. VERSION is the driver's.
 * In the environment, MOCK_ARCH is the GPU's, and call number MOCK_FAILURE runs out of memory.
 */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct { char *start; size_t size; } blocks[256];
static _Atomic int block_count, calls, alive;
static _Thread_local int pushed;
static size_t node_count;
static CUDA_MEMCPY3D download;
static FILE *trace;

static int setting(const char *name, int otherwise) {
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

#define MAY_FAIL if (++calls == setting("MOCK_FAILURE", 0)) return CUDA_ERROR_OUT_OF_MEMORY
#define IN_CONTEXT if (!pushed) abort(); MAY_FAIL
#define MAKE(handle, value) IN_CONTEXT; *(void **)handle = (void *)(value); alive++; return 0
#define DROP(function, type) CUresult function(type handle) { alive--; return !handle; }
#define COPY(to, from) IN_CONTEXT; memcpy((void *)to, (const void *)from, size); return 0

__attribute__((destructor)) static void sum_up(void) {
    if (trace) fprintf(trace, "left %d %d\n", alive, pushed), fclose(trace);
}

/* An address as its allocation's size and its offset in that, which two programs can share. */
static void note_address(char *address) {
    for (int i = block_count - 1; i >= 0; i--)
        if (address >= blocks[i].start && address < blocks[i].start + blocks[i].size) {
            fprintf(trace, " %zu+%td", blocks[i].size, address - blocks[i].start);
            return;
        }
    fprintf(trace, " %p", address);
}

CUresult cuInit(unsigned flags) { trace = trace ? trace : fopen("trace", "w"); return 0; }
CUresult cuDriverGetVersion(int *version) { *version = VERSION; return 0; }
CUresult cuGetErrorString(CUresult error, const char **text) { *text = "mocked"; return 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { *device = 0; return ordinal ? 101 : 0; }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { strcpy(name, "Card"); return 0; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute key, CUdevice device) {
    const int arch = setting("MOCK_ARCH", 90);
    *value = key == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? arch / 10
             : key == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? arch % 10
             : key == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT     ? 114
                                                                   : 227 << 10;
    return 0;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    MAY_FAIL;
    *context = (CUcontext)1;
    return alive++, 0;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return alive--, 0; }
CUresult cuCtxPushCurrent(CUcontext context) { return pushed++, 0; }
CUresult cuCtxPopCurrent(CUcontext *context) { return pushed--, 0; }

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
    MAKE(address, (blocks[block_count].size = size, blocks[block_count++].start = calloc(size, 1)));
}
CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) { MAKE(address, calloc(size, 1)); }
CUresult cuStreamCreate(CUstream *stream, unsigned flags) { MAKE(stream, 1); }
CUresult cuEventCreate(CUevent *event, unsigned flags) { MAKE(event, 1); }
CUresult cuModuleLoadData(CUmodule *module, const void *image) { MAKE(module, strdup(image)); }
CUresult cuGraphCreate(CUgraph *graph, unsigned flags) { node_count = 0; MAKE(graph, 1); }
CUresult cuGraphInstantiateWithFlags(CUgraphExec *made, CUgraph graph, unsigned long long flags) { MAKE(made, 1); }
DROP(cuMemFree, CUdeviceptr)
DROP(cuMemFreeHost, void *)
DROP(cuStreamDestroy, CUstream)
DROP(cuEventDestroy, CUevent)
DROP(cuModuleUnload, CUmodule)
DROP(cuGraphDestroy, CUgraph)
DROP(cuGraphExecDestroy, CUgraphExec)

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) { COPY(to, from); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream s) { COPY(to, from); }
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream s) { COPY(to, from); }
CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *copy, CUstream stream) {
    for (size_t row = 0; row < copy->Height; row++)
        memcpy((char *)copy->dstHost + row * copy->dstPitch,
               (char *)copy->srcDevice + row * copy->srcPitch, copy->WidthInBytes);
    return 0;
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
    IN_CONTEXT;
    fprintf(trace, "clear %zu", size), note_address((char *)to), fprintf(trace, "\n");
    return 0;
}
CUresult cuStreamSynchronize(CUstream stream) { return fprintf(trace, "wait %zu\n", (size_t)stream), 0; }
CUresult cuEventRecord(CUevent event, CUstream stream) { IN_CONTEXT; return 0; }
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) { IN_CONTEXT; return 0; }
CUresult cuEventSynchronize(CUevent event) { IN_CONTEXT; return 0; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    IN_CONTEXT;
    *function = (CUfunction)module;
    return fprintf(trace, "function %s\n", name), 0;
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute key, int value) {
    return fprintf(trace, "attribute %d %d\n", key, value), 0;
}

static CUresult end_node(CUgraphNode *node, const CUgraphNode *after, size_t count) {
    *node = (CUgraphNode)++node_count;
    for (size_t i = 0; i < count; i++) fprintf(trace, "\nedge %zu %zu", (size_t)after[i], node_count);
    return fprintf(trace, "\n"), 0;
}
CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS *p) {
    fprintf(trace, "kernel %u %u %u %u %u %u %u", p->gridDimX, p->gridDimY, p->gridDimZ,
            p->blockDimX, p->blockDimY, p->blockDimZ, p->sharedMemBytes);
    void **argument = p->kernelParams;
    for (const char *width = (const char *)p->func; *width; width++, argument++)
        if (*width == '8') note_address(*(char **)*argument);
        else fprintf(trace, " %x", *(unsigned *)*argument);
    return end_node(node, after, count);
}
CUresult cuGraphAddMemcpyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                              size_t count, const CUDA_MEMCPY3D *copy, CUcontext context) {
    IN_CONTEXT;
    download = *copy;
    fprintf(trace, "download %d %d %zu %zu %zu", copy->srcMemoryType, copy->dstMemoryType,
            copy->WidthInBytes, copy->Height, copy->Depth);
    note_address((char *)copy->srcDevice);
    return end_node(node, after, count);
}
#if VERSION >= 12030
CUresult cuGraphAddDependencies_v2(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   const CUgraphEdgeData *edge, size_t count) {
    fprintf(trace, "edge %zu %zu port %d type %d\n", (size_t)*from, (size_t)*to, edge->from_port, edge->type);
    return 0;
}
#endif

/* Leaves each device allocation in a file named after its address. */
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    IN_CONTEXT;
    fprintf(trace, "launch\n");
    for (int i = 0; i < block_count; i++) {
        char name[64];
        sprintf(name, "%zu.memory", (size_t)blocks[i].start);
        FILE *file = fopen(name, "wb");
        fwrite(blocks[i].start, 1, blocks[i].size, file), fclose(file);
    }
    memset(download.dstHost, 0, download.WidthInBytes);
    FILE *report = fopen("report", "rb");
    if (report && fread(download.dstHost, download.WidthInBytes, 1, report) != 1) abort();
    return report ? fclose(report) : 0;
}
