#include "input.h"

#include <math.h>
#include <string.h>

#include "records.h"

static const Engine *const engine = &pointdet_engine;

static void *at(Address address) { return (void *)(uintptr_t)address; }

pointdet_status pointdet_open_input(Input *input, Handle context) {
    pointdet_open_copiers(&input->copiers, context);
    TRY_CUDA(cuMemHostAlloc, &input->tables, engine->rows + SWEEPS * sizeof(Row), 0);
    memcpy(at(input->tables), pointdet_engine_bin + engine->inputs.offset, engine->inputs.size);
    input->thresholds = at(input->tables + engine->thresholds);
    return POINTDET_OK;
}

static void release(Memory *memory, bool pinned) {
    if (memory->address) (pinned ? cu.cuMemFreeHost : cu.cuMemFree)(memory->address);
    *memory = (Memory){0};
}

static pointdet_status reserve(Memory *memory, size_t size, bool pinned) {
    if (size <= memory->size) return POINTDET_OK;
    release(memory, pinned);
    size = (size + size / 4 + 3) / 4 * 4; /* Kernels read whole words. */
    TRY(pinned ? CUDA(cuMemHostAlloc, &memory->address, size, CU_MEMHOSTALLOC_WRITECOMBINED)
               : CUDA(cuMemAlloc, &memory->address, size));
    memory->size = size;
    return POINTDET_OK;
}

static pointdet_status upload_records(Input *input, const pointdet_cloud *cloud, size_t size,
                                      Handle stream) {
    Memory *records = &input->kept[0].records;
    TRY(reserve(records, size, false));
    if (cloud->on_device && size)
        return CUDA(cuMemcpyAsync, records->address, (uintptr_t)cloud->data, size, stream);
    TRY(reserve(&input->staging, size, true));
    const Upload upload = {cloud->data, input->staging.address, records->address, size, stream};
    return pointdet_upload(&input->copiers, upload);
}

/* Returns the entry (i, j) of inverse(now) * then, for rigid transforms. */
static double motion(const double *now, const double *then, int i, int j) {
    double sum = 0;
    for (int k = 0; k < 3; k++)
        sum += now[4 * k + i] * (then[4 * k + j] - (j == 3 ? now[4 * k + 3] : 0));
    return sum;
}

static bool mirrors(const double *pose) {
    const double *x = pose, *y = pose + 4, *z = pose + 8;
    return z[0] * (x[1] * y[2] - x[2] * y[1]) + z[1] * (x[2] * y[0] - x[0] * y[2]) +
               z[2] * (x[0] * y[1] - x[1] * y[0]) < 0;
}

static pointdet_status check_pose(const pointdet_cloud *cloud, const Row *row) {
    if (SWEEPS == 1) return POINTDET_OK;
    const size_t time = engine->time_feature;
    if (!cloud->pose && cloud->count && time != ABSENT && !row->features[time].kind)
        return pointdet_fail(POINTDET_ERROR_INPUT,
                             "The model stacks %d sweeps, so the cloud needs a `pose` and a `time`. "
                             "For a sensor that stands still, the pose is the identity.",
                             SWEEPS);
    for (int entry = 0; cloud->pose && entry < 12; entry++) {
        const int i = entry / 4, j = entry % 4;
        const double error = motion(cloud->pose, cloud->pose, i, j) - (i == j);
        if (!(error * error < 0.005 * 0.005) || mirrors(cloud->pose) ||
            !isfinite(cloud->time))
            return pointdet_fail(POINTDET_ERROR_INPUT,
                                 "`pose` must be three rows of a rotation and a translation, and "
                                 "`time` finite. Is the matrix stored by columns?");
    }
    return POINTDET_OK;
}

/* Writes the rows of the newest sweep and of those that are stacked with it, and counts them. */
static int32_t stack(const Kept *kept, bool stacked, Row *rows) {
    int32_t count = 1;
    rows[0] = kept->row;
    for (const Kept *old = kept + 1; stacked && old < kept + SWEEPS; old++) {
        const double age = kept->time - old->time;
        if (!old->stays || age <= 0 || age > OLDEST) continue;
        Row *row = &rows[count++];
        *row = old->row;
        row->sweep.age = (float)age;
        for (int i = 0; i < 3; i++)
            for (int j = 0; j < 4; j++)
                row->sweep.motion[i][j] = (float)motion(kept->pose, old->pose, i, j);
    }
    return count;
}

pointdet_status pointdet_send(Input *input, const Graph *graph, const pointdet_cloud *cloud) {
    Row row;
    TRY(pointdet_describe_records(cloud, &row));
    TRY(check_pose(cloud, &row));
    if (cloud->on_device) TRY_CUDA(cuStreamSynchronize, (uintptr_t)cloud->stream);
    TRY(pointdet_check_intensity(cloud, &row, graph->stream));

    /* The new sweep takes the oldest one's memory, or the latest one's if that is not stacked. */
    Kept *newest = input->kept;
    const size_t staying = newest->stays ? SWEEPS - 1 : 0;
    const Memory records = newest[staying].records;
    memmove(newest + 1, newest, staying * sizeof *newest);
    *newest = (Kept){.records = records, .row = row, .time = cloud->time};
    TRY(upload_records(input, cloud, cloud->count * (size_t)row.crop.stride, graph->stream));
    newest->row.sweep.address = newest->records.address;
    const bool stacked = SWEEPS > 1 && cloud->pose;
    if (stacked) memcpy(newest->pose, cloud->pose, sizeof newest->pose);

    Placing *placing = at(input->tables + engine->placing);
    placing->sweeps = stack(newest, stacked, at(input->tables + engine->rows));
    return CUDA(cuMemcpyHtoDAsync, graph->arena, input->tables,
                engine->rows + (size_t)placing->sweeps * sizeof row, graph->stream);
}

void pointdet_accept(Input *input, const pointdet_cloud *cloud) {
    input->kept->stays = SWEEPS > 1 && cloud->pose;
}

void pointdet_free_input(Input *input) {
    pointdet_close_copiers(&input->copiers);
    if (input->tables) cu.cuMemFreeHost(input->tables);
    release(&input->staging, true);
    for (int i = 0; i < SWEEPS; i++) release(&input->kept[i].records, false);
}
