/* Finds one feature in each tf.train.Example. Its twin is in example.py. */
#include "example.h"

/* Returns 0 if the feature is missing, or if the layout is unusual. */
static int find(Bytes example, Bytes name, Bytes *found) {
    Bytes features, key, value;
    int seen = 0;
    if (!take_features(example, &features)) return 0;
    while (features.at != features.end) {
        if (!take_entry(&features, &key, &value)) return 0;
        if (same(key, name)) *found = value, seen = 1;
    }
    return seen;
}

INTERNAL PyObject *find_feature(PyObject *self, PyObject *args) {
    BUFFER data = {0}, offsets = {0}, starts = {0}, lengths = {0};
    const uint8_t *name;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "y*y*w*w*y#", &data, &offsets, &starts, &lengths, &name, &size))
        return NULL;
    REQUIRE(CUTS(offsets, starts.len / 8, data.len, FRAMING) && lengths.len == starts.len);
    const uint8_t *base = data.buf;
    const int64_t *bounds = offsets.buf;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i + 1 < offsets.len / 8; i++) {
        Bytes payload = {base + bounds[i] + HEADER, base + bounds[i + 1] - 4}, found = {base, base};
        int seen = find(payload, (Bytes){name, name + size}, &found);
        ((int64_t *)starts.buf)[i] = seen ? found.at - base : -1;
        ((int64_t *)lengths.buf)[i] = seen ? found.end - found.at : 0;
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}
