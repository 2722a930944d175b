/* Prints the boxes in each .bin file given: rows of the model's features as float32, or of the
 * layout in the sensor settings. */
#include <stdio.h>
#include <stdlib.h>

#include "pointdet.h"

/* Returns a file's bytes, which the caller frees, or NULL. */
static void *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    if (!file) return NULL;
    const bool readable = fgetc(file) != EOF || !ferror(file); /* A folder opens too. */
    const long end = readable && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    void *data = end < 0 ? NULL : malloc((size_t)end + 1);
    rewind(file);
    if (data) *size = fread(data, 1, (size_t)end, file);
    fclose(file);
    return data;
}

/* Nine digits tell any two floats apart. */
static void print_box(const pointdet_box *box) {
    printf("%s %.9g  %.9g %.9g %.9g  %.9g %.9g %.9g  %.9g", box->label, box->score, box->center[0],
           box->center[1], box->center[2], box->size[0], box->size[1], box->size[2], box->yaw);
    if (pointdet_describe()->has_velocity) printf("  %.9g %.9g", box->velocity[0], box->velocity[1]);
    printf("\n");
}

static bool detect_in(pointdet_detector *detector, const char *path) {
    const size_t row = pointdet_describe()->point_step;
    size_t size = 0;
    void *data = read_file(path, &size);
    const pointdet_cloud cloud = {.data = data, .count = size / row};
    pointdet_result result;
    bool done = false;
    if (!data) {
        perror(path);
    } else if (size % row) {
        fprintf(stderr, "%s: %zu bytes are not whole points of %zu bytes.\n", path, size, row);
    } else if (pointdet_detect(detector, &cloud, &result) != POINTDET_OK) {
        fprintf(stderr, "%s: %s\n", path, pointdet_last_error());
    } else {
        printf("%s: %zu boxes\n", path, result.count);
        for (size_t i = 0; i < result.count; i++) print_box(&result.boxes[i]);
        done = true;
    }
    free(data);
    return done;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fprintf(stderr, "usage: %s FILE.bin...\n", argv[0]);
        return 2;
    }
    pointdet_detector *detector;
    if (pointdet_create(0, &detector) != POINTDET_OK) {
        fprintf(stderr, "%s\n", pointdet_last_error());
        return 1;
    }
    bool all_done = true;
    for (int i = 1; i < argc; i++) all_done &= detect_in(detector, argv[i]);
    pointdet_destroy(detector);
    return all_done ? 0 : 1;
}
