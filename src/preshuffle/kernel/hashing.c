/* The hashes of texts and of columns. The twins are in hashing.py. */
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

#define ADD_EACH(type) \
    for (Py_ssize_t i = 0; i < count; i++) { \
        type value; \
        memcpy(&value, (const char *)data.buf + i * sizeof value, sizeof value); \
        sums[i] += keyed(key, value); \
    }

INTERNAL PyObject *add_number_hashes(PyObject *self, PyObject *args) {
    BUFFER data = {0}, out = {0};
    unsigned long long key;
    if (!PyArg_ParseTuple(args, "y*Kw*", &data, &key, &out)) return NULL;
    uint64_t *restrict sums = out.buf;
    Py_ssize_t count = out.len / 8;
    Py_BEGIN_ALLOW_THREADS
    switch (count ? data.len / count : 0) {
    case 1: ADD_EACH(uint8_t) break;
    case 2: ADD_EACH(uint16_t) break;
    case 4: ADD_EACH(uint32_t) break;
    case 8: ADD_EACH(uint64_t) break;
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

INTERNAL PyObject *add_byte_hashes(PyObject *self, PyObject *args) {
    BUFFER data = {0}, offsets = {0}, out = {0};
    unsigned long long key;
    if (!PyArg_ParseTuple(args, "y*y*Kw*", &data, &offsets, &key, &out)) return NULL;
    const int64_t *bounds = offsets.buf;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < out.len / 8; i++) {
        uint64_t length = bounds[i + 1] - bounds[i];
        uint32_t crc = extend_crc(0, (const uint8_t *)data.buf + bounds[i], length);
        ((uint64_t *)out.buf)[i] += keyed(key, length << 32 | crc);
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}
