/* Columns as tf.train.Examples. The twin is encode.py. */
#include "kernel.h"

/* The tags of a Feature's lists, and of the first and second field of any message. */
enum { NO_LIST = 0, BYTES_LIST = 0x0A, FLOAT_LIST = 0x12, INT64_LIST = 0x1A, FIRST = 0x0A, SECOND = 0x12 };

static inline int64_t varint_size(uint64_t value) { return (70u - __builtin_clzll(value | 1)) / 7; }

static inline int64_t field_size(int64_t length) {
    return (__builtin_expect(length < 128, 1) ? 2 : 1 + varint_size(length)) + length;
}

static inline uint8_t *put_varint(uint8_t *to, uint64_t value) {
    for (; value > 0x7F; value >>= 7) *to++ = value | 0x80;
    *to++ = value;
    return to;
}

static inline uint8_t *put_head(uint8_t *to, uint8_t tag, int64_t length) {
    *to++ = tag;
    return put_varint(to, length);
}

/* Keys and most values are so short that a call of memcpy would cost more than the copy. */
static inline uint8_t *put_bytes(uint8_t *to, const uint8_t *from, int64_t size) {
    if (size > 16) memcpy(to, from, size);
    else if (size >= 8) memcpy(to, from, 8), memcpy(to + size - 8, from + size - 8, 8);
    else if (size >= 4) memcpy(to, from, 4), memcpy(to + size - 4, from + size - 4, 4);
    else for (int64_t i = 0; i < size; i++) to[i] = from[i];
    return to + size;
}

/* Row i has the values from bounds[i] up to bounds[i + 1]: the numbers in `data`, or its stretches
 * between `edges`. */
typedef struct {
    const uint8_t *key, *data;
    const int64_t *bounds, *edges;
    int64_t key_size;
    int omit_empty;
} Column;

/* Writes a row's entry at `to` if there is room for it, and gives its size. */
static inline __attribute__((always_inline)) int64_t put_entry(Column c, int tag, int64_t first,
                                                               int64_t count, uint8_t *to, int64_t room) {
    const int64_t *numbers = (const int64_t *)c.data, last = first + count;
    int64_t body = 0;
    if (tag == FLOAT_LIST) body = 4 * count;
    else if (tag == INT64_LIST) for (int64_t v = first; v < last; v++) body += varint_size(numbers[v]);
    else for (int64_t v = first; v < last; v++) body += field_size(c.edges[v + 1] - c.edges[v]);
    int packed = tag != BYTES_LIST && body;
    int64_t list = packed ? field_size(body) : body, feature = tag ? field_size(list) : 0;
    int64_t entry = c.key_size + field_size(feature);
    if (field_size(entry) > room) return field_size(entry);
    to = put_head(put_bytes(put_head(to, FIRST, entry), c.key, c.key_size), SECOND, feature);
    if (tag) to = put_head(to, tag, list);
    if (packed) to = put_head(to, FIRST, body);
    if (tag == FLOAT_LIST) put_bytes(to, c.data + 4 * first, body);
    else if (tag == INT64_LIST) for (int64_t v = first; v < last; v++) to = put_varint(to, numbers[v]);
    else for (int64_t v = first; v < last; v++) {
        int64_t size = c.edges[v + 1] - c.edges[v];
        to = put_bytes(put_head(to, FIRST, size), c.data + c.edges[v], size);
    }
    return field_size(entry);
}

/* Most rows have one value. With constant arguments, the compiler specialises each such case.
 * Returns whether every entry lay within the `size` bytes of `out`. */
static int put_rows(Column c, int tag, int64_t *cursors, Py_ssize_t rows, uint8_t *out, uint64_t size) {
    int fit = 1;
    for (Py_ssize_t i = 0; i < rows; i++) {
        int64_t first = c.bounds[i], count = c.bounds[i + 1] - first, put = 0;
        int64_t room = (uint64_t)cursors[i] < size ? size - cursors[i] : 0;
        uint8_t *to = room ? out + cursors[i] : NULL;
        if (count == 1 && tag == FLOAT_LIST) put = put_entry(c, FLOAT_LIST, first, 1, to, room);
        else if (count == 1 && tag == INT64_LIST) put = put_entry(c, INT64_LIST, first, 1, to, room);
        else if (count == 1 && tag == BYTES_LIST) put = put_entry(c, BYTES_LIST, first, 1, to, room);
        else if (count || !c.omit_empty) put = put_entry(c, tag, first, tag == NO_LIST ? 0 : count, to, room);
        cursors[i] += put, fit &= put <= room;
    }
    return fit;
}

/* Writes one feature of each row at its cursor in `out`, and moves the cursor past it. If `out` is
 * empty it only moves the cursors, which measures the rows. */
INTERNAL PyObject *put_feature(PyObject *self, PyObject *args) {
    BUFFER key = {0}, rows = {0}, data = {0}, offsets = {0}, cursors = {0}, out = {0};
    int tag, omit_empty, fit;
    if (!PyArg_ParseTuple(args, "y*ipy*y*y*w*w*", &key, &tag, &omit_empty, &rows, &data, &offsets,
                          &cursors, &out))
        return NULL;
    Column column = {key.buf, data.buf, rows.buf, offsets.buf, key.len, omit_empty};
    Py_ssize_t count = cursors.len / 8, width = tag == FLOAT_LIST ? 4 : tag == INT64_LIST ? 8 : 0;
    REQUIRE(count <= BETWEEN(rows) && ascend(rows.buf, count, width ? data.len / width : BETWEEN(offsets), 0));
    int64_t first = column.bounds[0], values = column.bounds[count] - first;
    REQUIRE(width || ascend(column.edges + first, values, data.len, 0));
    Py_BEGIN_ALLOW_THREADS
    fit = put_rows(column, tag, cursors.buf, count, out.buf, out.len);
    Py_END_ALLOW_THREADS
    REQUIRE(fit || !out.len);
    Py_RETURN_NONE;
}
