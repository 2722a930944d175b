/* The functions of pointdet.h. */
#include <stdlib.h>
#include <string.h>

#include "engine.h"
#include "input.h"

struct pointdet_detector {
    int device;
    Handle context; /* the GPU's primary one, which the CUDA runtime uses too */
    Graph graph;
    Input input;
    pointdet_box boxes[];
};

static const Engine *const engine = &pointdet_engine;

const pointdet_model *pointdet_describe(void) { return &engine->model; }

static pointdet_status find_device(int gpu, int *device) {
    if (cu.cuDeviceGet(device, gpu) != 0)
        return pointdet_fail(POINTDET_ERROR_SETUP,
                             "There is no GPU %d. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES.",
                             gpu);
    char name[256];
    int major, minor, shared_memory, driver;
    TRY_CUDA(cuDeviceGetName, name, sizeof name, *device);
    TRY_CUDA(cuDeviceGetAttribute, &major, CU_COMPUTE_CAPABILITY_MAJOR, *device);
    TRY_CUDA(cuDeviceGetAttribute, &minor, CU_COMPUTE_CAPABILITY_MINOR, *device);
    TRY_CUDA(cuDeviceGetAttribute, &shared_memory, CU_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, *device);
    TRY_CUDA(cuDriverGetVersion, &driver);
    const int arch = 10 * major + minor;
    const bool fits = engine->or_later ? arch >= engine->arch : arch == engine->arch;
    if (fits && driver >= engine->driver && shared_memory >= engine->shared_memory)
        return POINTDET_OK;
    return pointdet_fail(POINTDET_ERROR_SETUP,
                         "The library needs %s. This %s is sm_%d, and its driver is for CUDA "
                         "%d.%d. Update the driver if it is older, or build with --arch sm_%d.",
                         engine->model.needs, name, arch, driver / 1000, driver % 1000 / 10, arch);
}

static pointdet_status load(pointdet_detector *detector) {
    TRY_CUDA(cuDevicePrimaryCtxRetain, &detector->context, detector->device);
    TRY_CUDA(cuCtxPushCurrent, detector->context);
    pointdet_status status = pointdet_load_graph(&detector->graph, detector->device,
                                                 detector->context);
    if (status == POINTDET_OK) status = pointdet_open_input(&detector->input, detector->context);
    cu.cuCtxPopCurrent(NULL);
    return status;
}

pointdet_status pointdet_create(int gpu, pointdet_detector **detector) {
    if (!detector) return pointdet_fail(POINTDET_ERROR_ARGUMENT, "`detector` is NULL.");
    *detector = NULL;
    int device;
    TRY(pointdet_open_driver());
    TRY(find_device(gpu, &device));
    pointdet_detector *made = calloc(1, sizeof *made + engine->max_boxes * sizeof(pointdet_box));
    TRY_MEMORY(made);
    made->device = device;
    const pointdet_status status = load(made);
    if (status == POINTDET_OK)
        *detector = made;
    else
        pointdet_destroy(made);
    return status;
}

void pointdet_destroy(pointdet_detector *detector) {
    if (detector && detector->context) {
        const bool current = cu.cuCtxPushCurrent(detector->context) == 0;
        pointdet_free_graph(&detector->graph);
        pointdet_free_input(&detector->input);
        if (current) cu.cuCtxPopCurrent(NULL);
        cu.cuDevicePrimaryCtxRelease(detector->device);
    }
    free(detector);
}

pointdet_status pointdet_set_threshold(pointdet_detector *detector, const char *label,
                                       float score) {
    if (!detector) return pointdet_fail(POINTDET_ERROR_ARGUMENT, "`detector` is NULL.");
    if (!(score >= 0 && score <= 1))
        return pointdet_fail(POINTDET_ERROR_ARGUMENT,
                             "The score threshold is %g; expected a number from 0 to 1.",
                             (double)score);
    bool found = !label;
    for (size_t i = 0; i < engine->model.class_count; i++) {
        if (label && strcmp(label, engine->model.classes[i]) != 0) continue;
        detector->input.thresholds[i] = score;
        found = true;
    }
    if (found) return POINTDET_OK;
    return pointdet_fail(POINTDET_ERROR_ARGUMENT,
                         "The model has no class '%s'. pointdet_describe lists its classes.", label);
}

static int32_t reported(const pointdet_detector *detector, size_t offset) {
    return *(const int32_t *)pointdet_reported(&detector->graph, offset);
}

static pointdet_status check_report(const pointdet_detector *detector) {
    for (size_t i = 0; i < engine->capacity_count; i++) {
        const Capacity *capacity = &engine->capacities[i];
        const int32_t needed = reported(detector, capacity->count);
        if (needed <= capacity->rows) continue;
        return pointdet_fail(POINTDET_ERROR_CAPACITY,
                             "The frame needs %d rows for %s, and this library has room for %d. %s",
                             needed, capacity->name, capacity->rows,
                             needed <= capacity->limit ? "Build it again with a larger --capacity."
                                                       : "Crop or thin the cloud.");
    }
    for (size_t i = 0; i < engine->overflow_count; i++)
        if (reported(detector, engine->overflows[i].flag))
            return pointdet_fail(POINTDET_ERROR_OVERFLOW, "%s", engine->overflows[i].message);
    return POINTDET_OK;
}

static pointdet_status read_boxes(pointdet_detector *detector, pointdet_result *result) {
    const size_t count = (size_t)reported(detector, engine->box_count);
    const float *row = pointdet_reported(&detector->graph, engine->boxes);
    for (size_t i = 0; i < count; i++, row += engine->box_width) {
        if (!(row[8] >= 0 && row[8] < (float)engine->model.class_count))
            return pointdet_fail(POINTDET_ERROR_INPUT,
                                 "The model gave a box of class %g, but has %zu classes. Check its "
                                 "custom layers with `pointdet verify`.",
                                 (double)row[8], engine->model.class_count);
        pointdet_box *box = &detector->boxes[i];
        memcpy(box->center, row, sizeof box->center);
        memcpy(box->size, row + 3, sizeof box->size);
        box->yaw = row[6];
        box->score = row[7];
        box->class_id = (int32_t)row[8];
        box->label = engine->model.classes[box->class_id];
        if (engine->model.has_velocity) memcpy(box->velocity, row + 9, sizeof box->velocity);
    }
    *result = (pointdet_result){detector->boxes, count,
                                (size_t)reported(detector, engine->silent_count)};
    if (engine->dropped_count != ABSENT)
        result->dropped_points += (size_t)reported(detector, engine->dropped_count);
    return POINTDET_OK;
}

pointdet_status pointdet_detect(pointdet_detector *detector, const pointdet_cloud *cloud,
                                pointdet_result *result) {
    if (result) *result = (pointdet_result){0};
    if (!detector || !cloud || !result || (cloud->count && !cloud->data))
        return pointdet_fail(POINTDET_ERROR_ARGUMENT,
                             "`detector`, `cloud`, its `data` or `result` is NULL.");
    TRY_CUDA(cuCtxPushCurrent, detector->context);
    pointdet_status status = pointdet_send(&detector->input, &detector->graph, cloud);
    if (status == POINTDET_OK) status = pointdet_run_graph(&detector->graph);
    cu.cuCtxPopCurrent(NULL);
    TRY(status);
    TRY(check_report(detector));
    TRY(read_boxes(detector, result));
    pointdet_accept(&detector->input, cloud);
    return POINTDET_OK;
}
