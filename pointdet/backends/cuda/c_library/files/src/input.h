/* Brings a cloud's records to the GPU, keeps them while they are stacked, and sends the tables. */
#ifndef POINTDET_INPUT_H
#define POINTDET_INPUT_H

#include "copiers.h"
#include "engine.h"
#include "graph.h"

/* An allocation that grows to hold the largest cloud so far. */
typedef struct {
    Address address;
    size_t size;
} Memory;

/* A sweep that is kept on the GPU. */
typedef struct {
    Memory records; /* on the device */
    Row row;
    bool stays; /* It has a pose and was not refused, so later frames stack it. */
    double pose[12], time;
} Kept;

typedef struct {
    Address tables; /* a pinned copy of the arena's inputs */
    float *thresholds;
    Memory staging;    /* pinned */
    Copiers copiers;
    Kept kept[SWEEPS]; /* newest first */
} Input;

/* Call these with the context current.
 * `input` starts as zeros, and is freed even after a failure. */
pointdet_status pointdet_open_input(Input *input, Handle context);
pointdet_status pointdet_send(Input *input, const Graph *graph, const pointdet_cloud *cloud);
/* Lets later frames stack the latest cloud. Call it only if that gave boxes. */
void pointdet_accept(Input *input, const pointdet_cloud *cloud);
void pointdet_free_input(Input *input);

#endif
