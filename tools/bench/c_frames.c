/* For c_library.py: runs one .bin file many times, and prints the median time and memory's growth.
 * Fails unless every frame, and one from device memory, gives the first frame's bits. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "pointdet.h"

#define MUST(condition) \
    if (!(condition)) return fprintf(stderr, "%s: %s\n", #condition, pointdet_last_error()), 1

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return 1e3 * time.tv_sec + 1e-6 * time.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void memory_in_use(long long *host, long long *gpu) {
    size_t free, total;
    cuMemGetInfo(&free, &total);
    *gpu = total - free;
    FILE *file = fopen("/proc/self/statm", "r");
    if (fscanf(file, "%*d %lld", host) == 1) *host *= sysconf(_SC_PAGESIZE);
    fclose(file);
}

int main(int argc, char **argv) {
    static char data[1 << 26];
    static pointdet_box first[1 << 14];
    MUST(argc == 3);
    const size_t size = fread(data, 1, sizeof data, fopen(argv[1], "rb")), frames = atoi(argv[2]);
    pointdet_cloud cloud = {.data = data, .count = size / pointdet_describe()->point_step};
    double *times = memset(malloc(frames * sizeof *times), 1, frames * sizeof *times);
    pointdet_detector *detector;
    pointdet_result result;
    MUST(pointdet_create(0, &detector) == POINTDET_OK);
    CUcontext context;
    MUST(!cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));

    MUST(pointdet_detect(detector, &cloud, &result) == POINTDET_OK);
    const size_t count = result.count, bytes = count * sizeof *first;
    memcpy(first, result.boxes, bytes);
    /* The second round counts. A short first one maps all the code that it runs, the clock's
     * too, and starts every thread: resident memory, but no growth. */
    long long host[2], gpu[2];
    for (int round = 0; round < 2; round++) {
        memory_in_use(&host[0], &gpu[0]);
        for (size_t i = 0; i < (round ? frames : frames / 10); i++) {
            const double start = now();
            MUST(pointdet_detect(detector, &cloud, &result) == POINTDET_OK);
            times[i] = now() - start;
            MUST(result.count == count && !memcmp(first, result.boxes, bytes));
        }
        memory_in_use(&host[1], &gpu[1]);
    }

    CUdeviceptr copy;
    MUST(!cuMemAlloc(&copy, size) && !cuMemcpyHtoDAsync(copy, data, size, NULL));
    memset(&cloud, 0, sizeof cloud);
    MUST(pointdet_detect(detector, &cloud, &result) == POINTDET_OK);
    cloud.data = (void *)copy, cloud.on_device = true;
    cloud.count = size / pointdet_describe()->point_step;
    MUST(pointdet_detect(detector, &cloud, &result) == POINTDET_OK);
    MUST(result.count == count && !memcmp(first, result.boxes, bytes));
    pointdet_destroy(detector);

    qsort(times, frames, sizeof *times, ascending);
    printf("%f %lld %lld\n", times[frames / 2], host[1] - host[0], gpu[1] - gpu[0]);
    return 0;
}
