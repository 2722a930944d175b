#include "graph.h"

#include <stdlib.h>

#include "engine.h"

static const Engine *const engine = &pointdet_engine;

static pointdet_status load_kernels(Graph *graph) {
    TRY_MEMORY(graph->modules = calloc(engine->kernel_count, sizeof(Handle)));
    TRY_MEMORY(graph->functions = calloc(engine->kernel_count, sizeof(Handle)));
    for (size_t i = 0; i < engine->kernel_count; i++) {
        const Kernel *kernel = &engine->kernels[i];
        TRY_CUDA(cuModuleLoadData, &graph->modules[i],
                 (const char *)pointdet_engine_bin + kernel->code);
        TRY_CUDA(cuModuleGetFunction, &graph->functions[i], graph->modules[i], kernel->name);
        TRY_CUDA(cuFuncSetAttribute, graph->functions[i], CU_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 (int)kernel->shared_memory);
    }
    return POINTDET_OK;
}

static unsigned blocks(Extent extent, int multiprocessors) {
    if (extent.per == 0) return extent.times;
    if (multiprocessors < FEWEST_MULTIPROCESSORS) multiprocessors = FEWEST_MULTIPROCESSORS;
    return ((unsigned)multiprocessors * extent.times + extent.per - 1) / extent.per;
}

static pointdet_status add_launch(Graph *graph, size_t index, int multiprocessors, int driver) {
    const Launch *launch = &engine->launches[index];
    const Kernel *kernel = &engine->kernels[launch->kernel];
    const Address bases[] = {[IN_ARENA] = graph->arena, [IN_CONSTANTS] = graph->constants};
    uint64_t values[launch->argument_count];
    void *pointers[launch->argument_count];
    for (size_t i = 0; i < launch->argument_count; i++) {
        values[i] = bases[launch->arguments[i].base] + launch->arguments[i].value;
        pointers[i] = &values[i];
    }
    Handle earlier[launch->after_count + 1];
    for (size_t i = 0; i < launch->after_count; i++) earlier[i] = graph->nodes[launch->after[i]];

    const KernelNode node = {
        .func = graph->functions[launch->kernel],
        .gridDimX = blocks(launch->grid[0], multiprocessors),
        .gridDimY = blocks(launch->grid[1], multiprocessors),
        .gridDimZ = blocks(launch->grid[2], multiprocessors),
        .blockDimX = kernel->threads,
        .blockDimY = 1,
        .blockDimZ = 1,
        .sharedMemBytes = kernel->shared_memory,
        .kernelParams = (uintptr_t)pointers,
    };
    const size_t early = kernel->overlaps && driver >= PROGRAMMATIC_EDGES ? launch->after_count : 0;
    const size_t ordinary = launch->after_count - early;
    TRY_CUDA(cuGraphAddKernelNode, &graph->nodes[index], graph->graph, ordinary ? earlier : NULL,
             ordinary, &node);
    const EdgeData edge = {.from_port = CU_PORT_PROGRAMMATIC, .type = CU_TYPE_PROGRAMMATIC};
    for (size_t i = 0; i < early; i++)
        TRY_CUDA(cuGraphAddDependencies, graph->graph, &earlier[i], &graph->nodes[index], &edge, 1);
    return POINTDET_OK;
}

static pointdet_status add_download(Graph *graph, Handle context) {
    Handle last[engine->launch_count], node;
    size_t count = 0;
    for (size_t i = 0; i < engine->launch_count; i++)
        if (engine->launches[i].last) last[count++] = graph->nodes[i];
    const Copy3D copy = {
        .srcMemoryType = CU_MEMORYTYPE_DEVICE,
        .srcDevice = graph->arena + engine->downloaded.offset,
        .dstMemoryType = CU_MEMORYTYPE_HOST,
        .dstHost = graph->report,
        .WidthInBytes = engine->downloaded.size,
        .Height = 1,
        .Depth = 1,
    };
    return CUDA(cuGraphAddMemcpyNode, &node, graph->graph, last, count, &copy, context);
}

static pointdet_status clear(Graph *graph) {
    TRY_CUDA(cuMemsetD8Async, graph->arena + engine->zeroed.offset, 0, engine->zeroed.size,
             graph->stream);
    graph->cleared = true;
    return POINTDET_OK;
}

pointdet_status pointdet_load_graph(Graph *graph, int device, Handle context) {
    int multiprocessors, driver;
    TRY_CUDA(cuDeviceGetAttribute, &multiprocessors, CU_MULTIPROCESSOR_COUNT, device);
    TRY_CUDA(cuDriverGetVersion, &driver);
    TRY(load_kernels(graph));
    TRY_CUDA(cuStreamCreate, &graph->stream, CU_STREAM_NON_BLOCKING);
    TRY_CUDA(cuEventCreate, &graph->done, CU_EVENT_DISABLE_TIMING);
    TRY_CUDA(cuMemAlloc, &graph->constants, engine->constants.size);
    TRY_CUDA(cuMemAlloc, &graph->arena, engine->arena_size);
    TRY_CUDA(cuMemHostAlloc, &graph->report, engine->downloaded.size, 0);
    TRY_CUDA(cuMemcpyHtoDAsync, graph->constants,
             (uintptr_t)(pointdet_engine_bin + engine->constants.offset), engine->constants.size,
             graph->stream);
    TRY(clear(graph));

    TRY_MEMORY(graph->nodes = calloc(engine->launch_count, sizeof(Handle)));
    TRY_CUDA(cuGraphCreate, &graph->graph, 0);
    for (size_t i = 0; i < engine->launch_count; i++)
        TRY(add_launch(graph, i, multiprocessors, driver));
    TRY(add_download(graph, context));
    return CUDA(cuGraphInstantiateWithFlags, &graph->executable, graph->graph, 0);
}

pointdet_status pointdet_run_graph(Graph *graph) {
    if (!graph->cleared) TRY(clear(graph));
    graph->cleared = false;
    TRY_CUDA(cuGraphLaunch, graph->executable, graph->stream);
    TRY_CUDA(cuEventRecord, graph->done, graph->stream);
    TRY(clear(graph)); /* for the next frame, so nobody waits for it */
    return CUDA(cuEventSynchronize, graph->done);
}

const void *pointdet_reported(const Graph *graph, size_t offset) {
    return (const void *)(uintptr_t)(graph->report + offset - engine->downloaded.offset);
}

void pointdet_free_graph(Graph *graph) {
    if (graph->stream) cu.cuStreamSynchronize(graph->stream);
    if (graph->executable) cu.cuGraphExecDestroy(graph->executable);
    if (graph->graph) cu.cuGraphDestroy(graph->graph);
    if (graph->report) cu.cuMemFreeHost(graph->report);
    if (graph->arena) cu.cuMemFree(graph->arena);
    if (graph->constants) cu.cuMemFree(graph->constants);
    if (graph->done) cu.cuEventDestroy(graph->done);
    if (graph->stream) cu.cuStreamDestroy(graph->stream);
    for (size_t i = 0; graph->modules && i < engine->kernel_count; i++)
        if (graph->modules[i]) cu.cuModuleUnload(graph->modules[i]);
    free(graph->modules);
    free(graph->functions);
    free(graph->nodes);
}
