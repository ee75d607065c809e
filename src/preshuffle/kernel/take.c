/* Takes values from the buffers of several Arrow arrays. See take.py.
 *
 * A *pick* is the number of an array in its upper 24 bits, and an index into that array in the
 * others. The sources are not in the cache, so each loop prefetches for the pick FAR items ahead.
 */
#include "kernel.h"

enum { FAR = 128 };

#define ARRAY(pick) ((pick) >> 40)
#define INDEX(pick) ((pick) & ((1ull << 40) - 1))
#define LATER(i, distance) ((i) + (distance) < count ? (i) + (distance) : (i))

/* The start of the struct that Arrow's C data interface defines. */
typedef struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers;
    struct ArrowArray **children;
} ArrowArray;

INTERNAL PyObject *locate(PyObject *self, PyObject *args) {
    PyObject *capsules;
    BUFFER path = {0}, out = {0};
    if (!PyArg_ParseTuple(args, "O!y*w*", &PyList_Type, &capsules, &path, &out)) return NULL;
    struct { int64_t length, null_count, offset; const void *buffers[3]; } *found = out.buf;
    REQUIRE(out.len == PyList_Size(capsules) * (Py_ssize_t)sizeof *found);
    for (Py_ssize_t i = 0; i < PyList_Size(capsules); i++, found++) {
        const ArrowArray *array = PyCapsule_GetPointer(PyList_GetItem(capsules, i), "arrow_array");
        if (!array) return NULL;
        for (Py_ssize_t depth = 0; depth < path.len / 8; depth++) {
            int64_t child = ((const int64_t *)path.buf)[depth];
            REQUIRE(0 <= child && child < array->n_children);
            array = array->children[child];
        }
        found->length = array->length, found->null_count = array->null_count, found->offset = array->offset;
        for (int n = 0; n < 3; n++) found->buffers[n] = n < array->n_buffers ? array->buffers[n] : NULL;
    }
    Py_RETURN_NONE;
}

#define VALUE(i, width) (from[ARRAY(pick[i])] + INDEX(pick[i]) * (width))
#define TAKE_EACH(width) \
    for (Py_ssize_t i = 0; i < count; i++) { \
        __builtin_prefetch(VALUE(LATER(i, FAR), width)); \
        memcpy(to + i * (width), VALUE(i, width), width); \
    }

INTERNAL PyObject *take_values(PyObject *self, PyObject *args) {
    BUFFER sources = {0}, picks = {0}, out = {0};
    Py_ssize_t width;
    if (!PyArg_ParseTuple(args, "y*y*nw*", &sources, &picks, &width, &out)) return NULL;
    const uint8_t *const *from = sources.buf;
    const uint64_t *pick = picks.buf;
    uint8_t *restrict to = out.buf;
    Py_ssize_t count = picks.len / 8;
    REQUIRE(width > 0 && out.len / width == count);
    Py_BEGIN_ALLOW_THREADS
    switch (width) {
    case 1: TAKE_EACH(1) break;
    case 2: TAKE_EACH(2) break;
    case 4: TAKE_EACH(4) break;
    case 8: TAKE_EACH(8) break;
    default: TAKE_EACH(width)
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

INTERNAL PyObject *take_bits(PyObject *self, PyObject *args) {
    BUFFER sources = {0}, picks = {0}, out = {0};
    if (!PyArg_ParseTuple(args, "y*y*w*", &sources, &picks, &out)) return NULL;
    const struct { const uint8_t *bits; uint64_t first; } *from = sources.buf;
    const uint64_t *pick = picks.buf;
    Py_ssize_t count = picks.len / 8;
    REQUIRE(out.len == (count + 7) / 8);
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i += 8) {
        unsigned byte = 0;
        for (int bit = 0; bit < 8 && i + bit < count; bit++) {
            const uint8_t *bits = from[ARRAY(pick[i + bit])].bits;
            uint64_t at = from[ARRAY(pick[i + bit])].first + INDEX(pick[i + bit]);
            byte |= (bits ? bits[at / 8] >> at % 8 & 1 : 1) << bit;
        }
        ((uint8_t *)out.buf)[i / 8] = byte;
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

#define MEASURE_EACH(type) \
    for (Py_ssize_t i = 0; i < count; i++) { \
        __builtin_prefetch(VALUE(LATER(i, FAR), sizeof(type))); \
        const type *bounds = (const type *)VALUE(i, sizeof(type)); \
        int is_valid = !bits || bits[i / 8] >> i % 8 & 1; \
        first[i] = pick[i] - INDEX(pick[i]) + bounds[0]; \
        ((type *)to)[i + 1] = total += is_valid * (bounds[1] - bounds[0]); \
    }

/* For texts or lists: their new offsets, and a pick for the first item of each. */
INTERNAL PyObject *take_offsets(PyObject *self, PyObject *args) {
    BUFFER sources = {0}, picks = {0}, valid = {0}, offsets = {0}, firsts = {0};
    if (!PyArg_ParseTuple(args, "y*y*z*w*w*", &sources, &picks, &valid, &offsets, &firsts)) return NULL;
    const uint8_t *const *from = sources.buf, *bits = valid.buf;
    const uint64_t *pick = picks.buf;
    uint64_t *restrict first = firsts.buf;
    void *restrict to = offsets.buf;
    Py_ssize_t count = picks.len / 8, width = offsets.len / (count + 1), total = 0;
    REQUIRE((width == 4 || width == 8) && (!bits || valid.len == (count + 7) / 8) && firsts.len == picks.len);
    Py_BEGIN_ALLOW_THREADS
    memset(to, 0, width);
    if (width == 4) MEASURE_EACH(int32_t) else MEASURE_EACH(int64_t)
    Py_END_ALLOW_THREADS
    return PyLong_FromSsize_t(total);
}

/* A copy of a fixed length needs no call and no branch. The next stretch overwrites the excess. */
enum { SHORT = 32 };

#define STRETCH(i, unit) (from[ARRAY(first[i])].data + INDEX(first[i]) * unit)
#define COPY_EACH(type, unit, lines) \
    for (const type *bounds = offsets.buf; i < count; i++) { \
        for (int line = 0; line < lines; line++) \
            __builtin_prefetch(STRETCH(LATER(i, FAR / lines), unit) + line * LINE); \
        const uint8_t *start = STRETCH(i, unit); \
        Py_ssize_t length = (bounds[i + 1] - bounds[i]) * unit; \
        if ((size_t)length > (size_t)(end - to)) break; \
        if (length <= SHORT && from[ARRAY(first[i])].end - start >= SHORT && end - to >= SHORT) \
            memcpy(to, start, SHORT); \
        else if (length) memcpy(to, start, length); \
        to += length; \
    }

INTERNAL PyObject *take_stretches(PyObject *self, PyObject *args) {
    BUFFER sources = {0}, firsts = {0}, offsets = {0}, out = {0};
    Py_ssize_t unit;
    if (!PyArg_ParseTuple(args, "y*y*y*nw*", &sources, &firsts, &offsets, &unit, &out)) return NULL;
    const struct { const uint8_t *data, *end; } *from = sources.buf;
    const uint64_t *first = firsts.buf;
    uint8_t *to = out.buf, *end = to + out.len;
    Py_ssize_t count = firsts.len / 8, width = offsets.len / (count + 1), i = 0;
    REQUIRE(width == 4 || width == 8);
    Py_BEGIN_ALLOW_THREADS
    if (width == 8) COPY_EACH(int64_t, unit, LINES)
    else if (unit == 1 && out.len < SHORT * count) COPY_EACH(int32_t, 1, 1)
    else COPY_EACH(int32_t, unit, LINES)
    Py_END_ALLOW_THREADS
    REQUIRE(i == count && to == end);
    Py_RETURN_NONE;
}
