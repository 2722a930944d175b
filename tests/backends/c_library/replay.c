/* Detects in each cloud on the standard input, and prints each call's status and message.
 * A cloud is 14 doubles (its time, count and pose), and then the model's features as floats. */
#include <stdio.h>
#include <stdlib.h>

#include "pointdet.h"

int main(void) {
    pointdet_detector *detector;
    if (pointdet_create(0, &detector) != POINTDET_OK) return 1;
    const size_t step = pointdet_describe()->point_step;
    double head[14];
    while (fread(head, sizeof head, 1, stdin) == 1) {
        const size_t count = (size_t)head[1];
        void *points = calloc(count + 1, step);
        if (fread(points, step, count, stdin) != count) return 1;
        const pointdet_cloud cloud = {.data = points, .count = count, .pose = head + 2, .time = *head};
        pointdet_result result;
        const pointdet_status status = pointdet_detect(detector, &cloud, &result);
        puts(status == POINTDET_OK ? "accepted" : pointdet_last_error());
        free(points);
    }
    pointdet_destroy(detector);
}
