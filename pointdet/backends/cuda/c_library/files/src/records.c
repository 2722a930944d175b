#include "records.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const Engine *const engine = &pointdet_engine;

static size_t size_of(int datatype) {
    static const size_t sizes[] = {0, 1, 1, 2, 2, 4, 4, 4, 8};
    return datatype <= POINTDET_FLOAT64 ? sizes[datatype] : 0;
}

static const pointdet_field *field_for(const FeatureFields *source, const pointdet_cloud *cloud) {
    for (size_t name = 0; name < source->name_count; name++)
        for (size_t i = 0; i < cloud->field_count; i++)
            if (cloud->fields[i].name && !strcasecmp(cloud->fields[i].name, source->names[name]))
                return &cloud->fields[i];
    return NULL;
}

static pointdet_status take_fields(const pointdet_cloud *cloud, Row *row) {
    if (!cloud->fields || !cloud->point_step)
        return pointdet_fail(POINTDET_ERROR_ARGUMENT,
                             "A cloud with a `field_count` needs `fields` and `point_step`.");
    for (size_t i = 0; i < engine->model.feature_count; i++) {
        const FeatureFields *source = &engine->sources[i];
        const pointdet_field *field = field_for(source, cloud);
        if (!field && !source->optional)
            return pointdet_fail(POINTDET_ERROR_INPUT,
                                 "The model needs the field %s, which the cloud lacks. For "
                                 "intensity, sensor settings can name a field or a constant.",
                                 source->names[0]);
        if (field && (!size_of(field->datatype) || field->offset > INT32_MAX))
            return pointdet_fail(POINTDET_ERROR_INPUT,
                                 "The field %s has the datatype %d and the offset %u; expected a "
                                 "datatype from 1 to 8, within the point.",
                                 field->name, field->datatype, field->offset);
        row->features[i].offset = field ? (int32_t)field->offset : 0;
        row->features[i].kind = field ? field->datatype : 0;
    }
    row->crop.drop_silent = true; /* These are a driver's points. */
    return POINTDET_OK;
}

pointdet_status pointdet_describe_records(const pointdet_cloud *cloud, Row *row) {
    memcpy(row, pointdet_engine_bin + engine->inputs.offset + engine->rows, sizeof *row);
    if (cloud->count == 0) return POINTDET_OK;
    if (cloud->field_count) TRY(take_fields(cloud, row));
    /* The newest sweep of a stack has no age, whatever a driver wrote in its time field. */
    if (SWEEPS > 1 && cloud->pose && engine->time_feature != ABSENT)
        row->features[engine->time_feature].offset = row->features[engine->time_feature].kind = 0;
    const size_t step = cloud->point_step ? cloud->point_step : engine->model.point_step;
    if (cloud->count > MAX_POINTS || step > INT32_MAX / cloud->count)
        return pointdet_fail(POINTDET_ERROR_CAPACITY,
                             "The cloud has %zu points of %zu bytes; the limit is %d points, and 2 "
                             "GiB. Crop it.",
                             cloud->count, step, MAX_POINTS);
    for (size_t i = 0; i < engine->model.feature_count; i++)
        if ((size_t)row->features[i].offset + size_of(row->features[i].kind) > step)
            return pointdet_fail(POINTDET_ERROR_INPUT,
                                 "A point has %zu bytes, and its %s ends after them. Check "
                                 "`point_step` and the fields' offsets.",
                                 step, engine->model.features[i]);
    row->crop.stride = (int32_t)step;
    row->sweep.count = (int32_t)cloud->count;
    return POINTDET_OK;
}

static double value_at(const void *bytes, int datatype) {
    union {
        int8_t i1;
        uint8_t u1;
        int16_t i2;
        uint16_t u2;
        int32_t i4;
        uint32_t u4;
        float f4;
        double f8;
    } v = {.f8 = 0};
    memcpy(&v, bytes, size_of(datatype));
    const double values[] = {0, v.i1, v.u1, v.i2, v.u2, v.i4, v.u4, v.f4, v.f8};
    return values[datatype];
}

typedef struct {
    size_t nonzero, beyond; /* how many intensities are not zero, and how many are too high */
    double example;
} Tally;

static Tally tally(const char *first, size_t pitch, size_t count, int datatype) {
    Tally found = {0};
    for (size_t i = 0; i < count; i++) {
        const double value = value_at(first + i * pitch, datatype);
        const double size = value < 0 ? -value : value;
        if (size > FLT_MAX) continue; /* The model drops such a point. */
        found.nonzero += size > 0;
        if (size > engine->intensity_limit) {
            found.beyond++;
            found.example = value;
        }
    }
    return found;
}

static pointdet_status tally_every(size_t step, const pointdet_cloud *cloud, const Row *row,
                                   Handle stream, Tally *found) {
    const Feature *feature = &row->features[engine->intensity_feature];
    const char *first = (const char *)cloud->data + feature->offset;
    const size_t pitch = step * (size_t)row->crop.stride, width = size_of(feature->kind);
    const size_t count = (cloud->count + step - 1) / step;
    if (!cloud->on_device || !feature->kind) {
        *found = tally(first, pitch, count, feature->kind);
        return POINTDET_OK;
    }
    char *fetched = malloc(count * width);
    TRY_MEMORY(fetched);
    const Copy2D copy = {
        .srcMemoryType = CU_MEMORYTYPE_UNIFIED,
        .srcDevice = (uintptr_t)first,
        .srcPitch = pitch,
        .dstMemoryType = CU_MEMORYTYPE_HOST,
        .dstHost = (uintptr_t)fetched,
        .dstPitch = width,
        .WidthInBytes = width,
        .Height = count,
    };
    pointdet_status status = CUDA(cuMemcpy2DAsync, &copy, stream);
    if (status == POINTDET_OK) status = CUDA(cuStreamSynchronize, stream);
    if (status == POINTDET_OK) *found = tally(fetched, width, count, feature->kind);
    free(fetched);
    return status;
}

pointdet_status pointdet_check_intensity(const pointdet_cloud *cloud, const Row *row,
                                         Handle stream) {
    if (engine->intensity_feature == ABSENT || cloud->count <= FEW) return POINTDET_OK;
    /* Check a sample, and then all points if it is suspect. An odd step visits every beam. */
    const size_t steps[] = {cloud->count / SAMPLED | 1, 1};
    Tally found = {0};
    for (int i = 0; i < 2; i++) {
        TRY(tally_every(steps[i], cloud, row, stream, &found));
        if (2 * found.beyond <= found.nonzero) return POINTDET_OK;
    }
    if (found.beyond <= FEW) return POINTDET_OK;
    return pointdet_fail(POINTDET_ERROR_INPUT,
                         "Most points have an intensity out of range, such as %g; expected 0 to %g. "
                         "Build the library with the sensor's settings, by --sensor.",
                         found.example, engine->intensity_limit);
}
