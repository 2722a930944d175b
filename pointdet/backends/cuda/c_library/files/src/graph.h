/* The engine on a GPU: its kernels, constants and arena, and the CUDA graph of one frame. */
#ifndef POINTDET_GRAPH_H
#define POINTDET_GRAPH_H

#include "driver.h"

typedef struct {
    Handle *modules, *functions, *nodes;
    Address constants, arena;
    Address report; /* a pinned copy of the arena's downloaded part */
    Handle stream, done, graph, executable;
    bool cleared; /* whether the arena's zeroed part holds zeros; not after a failed frame */
} Graph;

/* Call these with `context` current. `graph` starts as zeros, and is freed even after a failure. */
pointdet_status pointdet_load_graph(Graph *graph, int device, Handle context);
void pointdet_free_graph(Graph *graph);

/* Runs a frame on the inputs that the stream has brought, and waits for its report. */
pointdet_status pointdet_run_graph(Graph *graph);

/* Returns the host's copy of what lies at an offset in the arena's downloaded part. */
const void *pointdet_reported(const Graph *graph, size_t offset);

#endif
