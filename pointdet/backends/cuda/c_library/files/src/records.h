/* A cloud's records as a row of the table that the unpacking kernels read. */
#ifndef POINTDET_RECORDS_H
#define POINTDET_RECORDS_H

#include "driver.h"
#include "engine.h"

/* Fills in all of `row` but the records' address, or refuses the cloud. */
pointdet_status pointdet_describe_records(const pointdet_cloud *cloud, Row *row);

/* Refuses intensity on another scale than the model's, which gives confident and wrong boxes. */
pointdet_status pointdet_check_intensity(const pointdet_cloud *cloud, const Row *row, Handle stream);

#endif
