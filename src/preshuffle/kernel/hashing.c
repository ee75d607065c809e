/* The hashes of texts and of columns. The twins are in hashing.py. */
#include "kernel.h"

WIDE static void key_each(const Py_buffer keys, const uint64_t *values, Py_ssize_t count, uint64_t *restrict out) {
    for (Py_ssize_t i = 0; i < count; i++) out[i] = keyed(ITEM(keys, i), values[i]);
}

INTERNAL PyObject *hash_keyed(PyObject *self, PyObject *args) {
    BUFFER keys = {0}, values = {0}, out = {0};
    if (!PyArg_ParseTuple(args, "y*y*w*", &keys, &values, &out)) return NULL;
    REQUIRE(values.len == out.len && ONE_OR_EACH(keys, out));
    Py_BEGIN_ALLOW_THREADS
    key_each(keys, values.buf, out.len / 8, out.buf);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

INTERNAL PyObject *hash_texts(PyObject *self, PyObject *args) {
    BUFFER data = {0}, offsets = {0}, out = {0};
    if (!PyArg_ParseTuple(args, "y*y*w*", &data, &offsets, &out)) return NULL;
    REQUIRE(CUTS(offsets, out.len / 8, data.len, 0));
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

/* Runs `statement` with `value` as each of `count` unsigned integers in `data`, and `i` as its index. */
#define EACH_AS(type, statement) \
    for (Py_ssize_t i = 0; i < count; i++) { \
        type value; \
        memcpy(&value, data + i * sizeof value, sizeof value); \
        statement; \
    }
#define EACH(statement) \
    if (width == 1) EACH_AS(uint8_t, statement) \
    else if (width == 2) EACH_AS(uint16_t, statement) \
    else if (width == 4) EACH_AS(uint32_t, statement) \
    else EACH_AS(uint64_t, statement)

static int is_width(int width) { return width == 1 || width == 2 || width == 4 || width == 8; }

WIDE static void add_each(const char *data, int width, Py_ssize_t count, uint64_t key, uint64_t *restrict sums) {
    EACH(sums[i] += keyed(key, value))
}

INTERNAL PyObject *add_number_hashes(PyObject *self, PyObject *args) {
    BUFFER data = {0}, out = {0};
    unsigned long long key;
    if (!PyArg_ParseTuple(args, "y*Kw*", &data, &key, &out)) return NULL;
    REQUIRE(is_width(data.itemsize) && data.len / data.itemsize == out.len / 8);
    Py_BEGIN_ALLOW_THREADS
    add_each(data.buf, data.itemsize, out.len / 8, key, out.buf);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

WIDE static uint64_t hash_list(const char *data, int width, Py_ssize_t count, int hashed) {
    uint64_t sum = 0;
    if (hashed) EACH_AS(uint64_t, sum += keyed(value, i))
    else EACH(sum += keyed(keyed(0, value), i))
    return keyed(sum, count);
}

INTERNAL PyObject *hash_lists(PyObject *self, PyObject *args) {
    BUFFER items = {0}, offsets = {0}, out = {0};
    int hashed;
    if (!PyArg_ParseTuple(args, "y*y*pw*", &items, &offsets, &hashed, &out)) return NULL;
    const int64_t *bounds = offsets.buf, width = items.itemsize;
    REQUIRE((hashed ? width == 8 : is_width(width)) && CUTS(offsets, out.len / 8, items.len / width, 0));
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < out.len / 8; i++) {
        const char *first = (const char *)items.buf + bounds[i] * width;
        ((uint64_t *)out.buf)[i] = hash_list(first, width, bounds[i + 1] - bounds[i], hashed);
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

INTERNAL PyObject *add_byte_hashes(PyObject *self, PyObject *args) {
    BUFFER data = {0}, offsets = {0}, out = {0};
    unsigned long long key;
    if (!PyArg_ParseTuple(args, "y*y*Kw*", &data, &offsets, &key, &out)) return NULL;
    REQUIRE(CUTS(offsets, out.len / 8, data.len, 0));
    const int64_t *bounds = offsets.buf;
    Py_BEGIN_ALLOW_THREADS
    uint64_t measured[256];
    for (Py_ssize_t i = 0, left = out.len / 8; left > 0; i += 256, left -= 256) {
        Py_ssize_t count = left < 256 ? left : 256;
        measure_stretches(data.buf, bounds + i, count, measured);
        add_each((const char *)measured, 8, count, key, (uint64_t *)out.buf + i);
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}
