/* Columns as tf.train.Examples, for inputs/tables/encode.py. */
#include "kernel.h"

/* The tags of a Feature's lists, and of the first and second field of any message. */
enum { NO_LIST = 0, BYTES_LIST = 0x0A, FLOAT_LIST = 0x12, INT64_LIST = 0x1A, FIRST = 0x0A, SECOND = 0x12 };

static inline int64_t varint_size(uint64_t value) { return (70 - __builtin_clzll(value | 1)) / 7; }
static inline int64_t field_size(int64_t length) { return 1 + varint_size(length) + length; }

static inline uint8_t *put_varint(uint8_t *to, uint64_t value) {
    for (; value > 0x7F; value >>= 7) *to++ = value | 0x80;
    *to++ = value;
    return to;
}

static inline uint8_t *put_head(uint8_t *to, uint8_t tag, int64_t length) {
    *to++ = tag;
    return put_varint(to, length);
}

/* Writes one feature of each row at its cursor in `out`, and moves the cursor past it. If `out` is
 * empty it only moves the cursors, which measures the rows. Row i has the values from rows[i] up
 * to rows[i + 1]: the numbers in `data`, or its stretches between `offsets`. */
static PyObject *put_feature(PyObject *self, PyObject *args) {
    Py_buffer key, rows, data, offsets, cursors, out;
    int tag, omit_empty;
    if (!PyArg_ParseTuple(args, "y*ipy*y*y*w*w*", &key, &tag, &omit_empty, &rows, &data, &offsets,
                          &cursors, &out))
        return NULL;
    const int64_t *bounds = rows.buf, *numbers = data.buf, *edges = offsets.buf;
    const uint8_t *bytes = data.buf;
    int64_t *cursor = cursors.buf;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < cursors.len / 8; i++) {
        int64_t first = bounds[i], last = bounds[i + 1], body = 0;
        if (first == last && omit_empty) continue;
        if (tag == FLOAT_LIST) body = 4 * (last - first);
        else if (tag == INT64_LIST) for (int64_t v = first; v < last; v++) body += varint_size(numbers[v]);
        else for (int64_t v = first; v < last; v++) body += field_size(edges[v + 1] - edges[v]);
        int packed = tag != BYTES_LIST && body;
        int64_t list = packed ? field_size(body) : body, feature = tag ? field_size(list) : 0;
        int64_t entry = key.len + field_size(feature), start = cursor[i];
        cursor[i] += field_size(entry);
        if (!out.len) continue;
        uint8_t *to = put_head((uint8_t *)out.buf + start, FIRST, entry);
        to = put_head((uint8_t *)memcpy(to, key.buf, key.len) + key.len, SECOND, feature);
        if (tag) to = put_head(to, tag, list);
        if (packed) to = put_head(to, FIRST, body);
        if (tag == FLOAT_LIST) for (int64_t v = first; v < last; v++, to += 4) memcpy(to, bytes + 4 * v, 4);
        else if (tag == INT64_LIST) for (int64_t v = first; v < last; v++) to = put_varint(to, numbers[v]);
        else for (int64_t v = first; v < last; v++) {
            int64_t size = edges[v + 1] - edges[v];
            to = (uint8_t *)memcpy(put_head(to, FIRST, size), bytes + edges[v], size) + size;
        }
    }
    Py_END_ALLOW_THREADS
    Py_buffer *held[] = {&key, &rows, &data, &offsets, &cursors, &out};
    for (size_t i = 0; i < sizeof held / sizeof *held; i++) PyBuffer_Release(held[i]);
    Py_RETURN_NONE;
}

PyMethodDef encode_methods[] = {
    {"put_feature", put_feature, METH_VARARGS,
     "put_feature(key, tag, omit_empty, rows, data, offsets, cursors, out)"},
    {NULL},
};
