/* The tables in generated/engine.c. pointdet resolved them when it built the engine, so nothing
 * here knows a layer: the library allocates one arena, and replays launches on it. */
#ifndef POINTDET_ENGINE_H
#define POINTDET_ENGINE_H

#include "pointdet.h"
#include "tables.h"

#define ABSENT SIZE_MAX /* in place of an offset or an index */

/* Offsets are in bytes: into engine.bin for code, constants and inputs, and otherwise into the arena. */
typedef struct {
    size_t offset, size;
} Span;

typedef struct {
    const char *name;
    size_t code; /* a cubin, or PTX that ends in a zero */
    unsigned threads, shared_memory;
    bool overlaps; /* it waits for its inputs itself, so it may start early */
} Kernel;

/* A kernel's argument. One of four bytes is the low half of `value`, as CUDA is little-endian. */
typedef struct {
    enum { PLAIN, IN_ARENA, IN_CONSTANTS } base;
    uint64_t value;
} Argument;

/* One axis of a grid: ceil(multiprocessors * times / per) blocks, or just `times` if `per` is 0. */
typedef struct {
    unsigned times, per;
} Extent;

typedef struct {
    size_t kernel;
    Extent grid[3];
    const Argument *arguments;
    size_t argument_count;
    const size_t *after; /* the launches that must finish first */
    size_t after_count;
    bool last; /* no launch waits for it, so the download does */
} Launch;

typedef struct {
    const char *name;
    size_t count; /* an int32: the rows that the frame needs */
    int32_t rows, limit;
} Capacity;

typedef struct {
    size_t flag; /* an int32 */
    const char *message;
} Overflow;

/* Where one of the model's features comes from, in a cloud that names its fields. */
typedef struct {
    const char *const *names; /* the first of these that it has */
    size_t name_count;
    bool optional; /* a constant stands in */
} FeatureFields;

typedef struct {
    pointdet_model model;

    int arch, driver, shared_memory; /* what the machine must have */
    bool or_later;

    const Kernel *kernels;
    size_t kernel_count;
    const Launch *launches;
    size_t launch_count;
    Span constants;

    size_t arena_size;
    Span zeroed, downloaded;
    const Capacity *capacities;
    size_t capacity_count;
    const Overflow *overflows;
    size_t overflow_count;

    Span inputs; /* the arena's first bytes, filled in for an empty cloud that names no fields */
    size_t thresholds, placing, rows;
    const FeatureFields *sources;
    size_t time_feature, intensity_feature; /* the second only if it is not clipped */
    double intensity_limit;                 /* in the cloud's own units */

    size_t boxes, box_width, max_boxes, box_count, silent_count, dropped_count;
} Engine;

extern const Engine pointdet_engine;
extern const unsigned char pointdet_engine_bin[];

#endif
