/* 3D object detection on lidar with one compiled model. Written by pointdet.
 *
 * The kernels and weights are in the library. It needs only NVIDIA's driver, and opens that when a
 * detector is first created. One thread at a time may use a detector; several detectors run side by
 * side. No call changes the thread's current CUDA context or device.
 */
#ifndef POINTDET_H
#define POINTDET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum pointdet_status {
    POINTDET_OK = 0,
    POINTDET_ERROR_ARGUMENT = 1, /* a null pointer, an unknown class, a number out of range */
    POINTDET_ERROR_SETUP = 2,    /* no driver, no GPU, or not the GPU that this was built for */
    POINTDET_ERROR_MEMORY = 3,   /* the host or the GPU is out of memory */
    POINTDET_ERROR_CUDA = 4,     /* the driver failed; destroy the detector */
    /* These refuse one cloud, and the detector takes the next. */
    POINTDET_ERROR_INPUT = 5,    /* it does not suit the model */
    POINTDET_ERROR_CAPACITY = 6, /* it outgrew a buffer */
    POINTDET_ERROR_OVERFLOW = 7  /* a value passed FP16's range */
} pointdet_status;

typedef struct pointdet_model {
    const char *name;
    const char *fingerprint; /* a digest of all in the model that decides its results */
    const char *needs;       /* the GPU and the driver, in words */
    const char *const *classes;
    size_t class_count;
    const char *const *features; /* of a point: "x", "y", "z", then such as "intensity" */
    size_t feature_count;
    bool has_velocity;
    const char *sensor; /* the sensor settings that it was built with, as JSON, or NULL */
    size_t passes;      /* 4 if a model that looks forward is run on each side, or else 1 */
    size_t sweeps;      /* that are stacked into one frame */
    size_t point_step;  /* the bytes of a point in a cloud that names no fields */
} pointdet_model;

/* Little-endian. The numbers are those of a ROS PointField. */
enum {
    POINTDET_INT8 = 1,
    POINTDET_UINT8,
    POINTDET_INT16,
    POINTDET_UINT16,
    POINTDET_INT32,
    POINTDET_UINT32,
    POINTDET_FLOAT32,
    POINTDET_FLOAT64
};

typedef struct pointdet_field {
    const char *name; /* those that the model does not need are passed over */
    uint32_t offset;  /* in bytes, within a point */
    uint8_t datatype;
} pointdet_field;

/* Set it to zeros, then fill in what applies. */
typedef struct pointdet_cloud {
    const void *data;
    size_t count; /* of points */

    /* With no fields, a point is the model's features as floats, or the sensor settings' layout. */
    const pointdet_field *fields;
    size_t field_count;
    size_t point_step; /* bytes from one point to the next; 0 for the model's `point_step` */

    bool on_device; /* `data` is in the memory of the detector's GPU */
    void *stream;   /* if so, the CUstream or cudaStream_t that writes it; NULL for the default */

    /* For a model of several sweeps. A cloud with a pose is stacked with the latest that had one
     * and were not refused. `pose` holds the rows of the 3x4 matrix from the points' frame to a
     * fixed one, in metres. */
    const double *pose;
    double time; /* seconds */
} pointdet_cloud;

/* In metres, in the frame of the points that were given. */
typedef struct pointdet_box {
    float center[3]; /* the geometric centre */
    float size[3];   /* length along the heading, width, height */
    float yaw;       /* anticlockwise from +x, in [-pi, pi) */
    float score;
    float velocity[2]; /* metres a second; zeros unless the model `has_velocity` */
    int32_t class_id;  /* an index into the model's `classes` */
    const char *label; /* that class's name */
} pointdet_box;

typedef struct pointdet_result {
    const pointdet_box *boxes; /* by falling score; valid until the detector's next frame */
    size_t count;
    size_t dropped_points; /* left out because a value was NaN or infinite, or there was no echo */
} pointdet_result;

typedef struct pointdet_detector pointdet_detector;

/* What is in this library. It needs no GPU. */
const pointdet_model *pointdet_describe(void);

/* Loads the model on a GPU, numbered from 0 as CUDA does. `*detector` is NULL on failure. */
pointdet_status pointdet_create(int gpu, pointdet_detector **detector);

/* Returns when the boxes are ready, and the cloud may be reused. `*result` is empty on failure. */
pointdet_status pointdet_detect(pointdet_detector *detector, const pointdet_cloud *cloud,
                                pointdet_result *result);

/* Sets the lowest score, from 0 to 1, of one class's boxes or, if `label` is NULL, of all. */
pointdet_status pointdet_set_threshold(pointdet_detector *detector, const char *label, float score);

/* Frees all that the detector holds. NULL is allowed. */
void pointdet_destroy(pointdet_detector *detector);

/* Why this thread's latest failed call failed, and what to do. */
const char *pointdet_last_error(void);

#ifdef __cplusplus
}
#endif
#endif
