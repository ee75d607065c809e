/* The hash of texts. Its twin is in hashing.py. */
#include "kernel.h"

INTERNAL PyObject *hash_texts(PyObject *self, PyObject *args) {
    BUFFER data = {0}, offsets = {0}, out = {0};
    if (!PyArg_ParseTuple(args, "y*y*w*", &data, &offsets, &out)) return NULL;
    const int64_t *bounds = offsets.buf;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < out.len / 8; i++) {
        const uint8_t *text = (const uint8_t *)data.buf + bounds[i];
        uint64_t length = bounds[i + 1] - bounds[i], sum = 0;
        for (uint64_t at = 0; at < length; at++) sum += keyed(0, at << 8 | text[at]);
        ((uint64_t *)out.buf)[i] = keyed(sum, length);
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}
