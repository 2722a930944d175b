// Uses the library from C++, rightly and wrongly, and prints each call's status.
#include <cmath>
#include <cstdio>
#include <vector>

#include "pointdet.h"

static void show(const char *what, pointdet_status status) {
    std::printf("%s: %d %s\n", what, status, status == POINTDET_OK ? "" : pointdet_last_error());
}

int main() {
    pointdet_detector *detector = nullptr;
    show("other GPU", pointdet_create(1, &detector));
    show("create", pointdet_create(0, &detector));
    show("all classes", pointdet_set_threshold(detector, nullptr, 0.25f));
    show("one class", pointdet_set_threshold(detector, pointdet_describe()->classes[1], 0.75f));
    show("unknown class", pointdet_set_threshold(detector, "Tram", 0.5f));
    show("no number", pointdet_set_threshold(detector, nullptr, NAN));

    std::vector<float> points(300 * pointdet_describe()->feature_count, 0.5f);
    pointdet_result result;
    pointdet_cloud cloud{};
    const auto detect = [&](const char *what) { show(what, pointdet_detect(detector, &cloud, &result)); };
    detect("empty");
    cloud.count = 300;
    detect("no data");
    cloud.data = points.data();
    cloud.count = static_cast<size_t>(-1);
    detect("too many");
    cloud.count = 300;
    cloud.on_device = true;
    cloud.stream = reinterpret_cast<void *>(77);
    detect("on device");
    for (size_t point = 0; point < cloud.count; point++) points[5 * point + 3] = 99;
    detect("bright on device");
    cloud.on_device = false;
    detect("bright");
    // One point in five is looked at first. As in Python, all the rest then have their say.
    for (const bool on_device : {false, true}) {
        cloud.on_device = on_device;
        for (size_t point = 0; point < 300; point++) points[5 * point + 3] = point % 5 ? 0.5f : 99;
        detect(on_device ? "bright sample on device" : "bright sample");
        for (size_t point = 0; point < 300; point++) points[5 * point + 3] = point < 20 ? 99 : 0;
        detect(on_device ? "few lit on device" : "few lit");
    }
    cloud.on_device = false;

    // As a driver has them. Its `time` is that of each beam, and not a sweep's age.
    pointdet_field fields[] = {{"z", 0, POINTDET_FLOAT32}, {"y", 4, POINTDET_FLOAT32},
                               {"X", 8, POINTDET_FLOAT32}, {"time", 16, POINTDET_FLOAT32},
                               {"reflectivity", 12, 9}};
    points.assign(points.size(), 0);
    cloud.fields = fields;
    cloud.field_count = 4;
    cloud.point_step = 11;
    detect("no intensity");
    cloud.field_count = 5;
    detect("no such type");
    fields[4].datatype = POINTDET_UINT8;
    detect("short step");
    cloud.point_step = 20;
    detect("no pose");
    const double by_columns[] = {1, 0, 0, 0, 1, 0, 0, 0, 1, 5, 0, 0};
    cloud.pose = by_columns;
    detect("by columns");
    for (const char *name : {"0", "1", "2", "3"}) {
        const int frame = name[0] - '0';
        const double c = std::cos(frame * M_PI / 9), s = std::sin(frame * M_PI / 9);
        const double pose[] = {c, -s, 0, 5, s, c, 0, 1.0 * frame, 0, 0, 1, 0};
        points[2] = static_cast<float>(frame);
        cloud.count = static_cast<size_t>(10 + 10 * frame);
        cloud.pose = pose;
        cloud.time = 1000 + 0.1 * frame;
        if (frame == 3) { // Neither of these may be stacked, or take an earlier sweep's place.
            cloud.time -= 0.05;
            std::rename("refusal", "report");
            detect("refused");
            std::remove("report");
            const pointdet_cloud empty{};
            show("between", pointdet_detect(detector, &empty, &result));
            cloud.time = 1000.3;
            cloud.field_count = 0; // The fifth float is not an age, since the cloud has a pose.
        }
        detect(name);
    }
    pointdet_destroy(detector);
    pointdet_destroy(nullptr);
}
