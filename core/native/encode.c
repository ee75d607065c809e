/* Tables, for inputs/tables/: text as rows, the kinds of cells, and columns as tf.train.Examples. */
#include "kernel.h"

/* ---- Rows, for split.py ---- */

enum { STRAY = -1, NO_QUOTE = 256 };

static int ends_line(uint8_t c) { return c == '\n' || c == '\r'; }

/* Moves from an opening quote past its closing one, or to the end if there is none. */
static int skip_quoted(const uint8_t **at, const uint8_t *end, int quote) {
    for (const uint8_t *p = *at + 1; (p = memchr(p, quote, end - p)); p += 2)
        if (p + 1 == end || p[1] != quote) return *at = p + 1, 1;
    return *at = end, 0;
}

/* Moves to the line end of a row and gives its number of cells, or STRAY. */
static int32_t skip_row(const uint8_t **at, const uint8_t *end, int delimiter, int quote, int padded) {
    const uint8_t *p = *at;
    int32_t cells = 1;
    for (;; p++, cells++) {
        while (padded && p < end && *p == ' ' && delimiter != ' ') p++;
        if (p < end && *p == quote) {
            int closed = skip_quoted(&p, end, quote);
            while (padded && p < end && *p == ' ' && delimiter != ' ') p++;
            if (!closed || (p < end && *p != delimiter && !ends_line(*p))) return *at = p, STRAY;
        }
        while (p < end && *p != delimiter && !ends_line(*p)) p++;
        if (p == end || *p != delimiter) return *at = p, cells;
    }
}

static PyObject *split_rows(PyObject *self, PyObject *args) {
    Py_buffer data, ends, widths;
    int delimiter, quote, padded, final;
    if (!PyArg_ParseTuple(args, "y*w*w*iipp", &data, &ends, &widths, &delimiter, &quote, &padded, &final))
        return NULL;
    const uint8_t *base = data.buf, *end = base + data.len, *row = base;
    Py_ssize_t count = 0;
    Py_BEGIN_ALLOW_THREADS
    for (int32_t width = 0; row < end && count < ends.len / 8 && width != STRAY;) {
        const uint8_t *p = row, *first = row;
        width = skip_row(&p, end, delimiter, quote, padded);
        if (p == end && !final) break;
        if (width == STRAY)
            for (p = row; p < end && !ends_line(*p);) p++;
        while (first < p && (*first == ' ' || *first == '\t' || *first == delimiter)) first++;
        if (first == p) width = 0;
        if (!final && (p == end || (p + 1 == end && *p == '\r'))) break;
        if (p < end) p += 1 + (*p == '\r' && p + 1 < end && p[1] == '\n');
        ((int64_t *)ends.buf)[count] = (row = p) - base;
        ((int32_t *)widths.buf)[count++] = width;
    }
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&data);
    PyBuffer_Release(&ends);
    PyBuffer_Release(&widths);
    return PyLong_FromSsize_t(count);
}

/* ---- Kinds of cells, for cells.py, whose `Kind` these follow ---- */

enum {
    BLANK = 1, TEXT, INTEGER, HUGE_INTEGER, FLOAT, POINT, COMMA, POINT_THREE, COMMA_THREE,
    POINT_GROUPS, COMMA_GROUPS, ZERO_LED = 32,
};

static Py_ssize_t skip_digits(Bytes *cell) {
    const uint8_t *start = cell->at;
    while (cell->at < cell->end && (unsigned)(*cell->at - '0') < 10) cell->at++;
    return cell->at - start;
}

static int skip_either(Bytes *cell, uint8_t a, uint8_t b) {
    return cell->at < cell->end && (*cell->at == a || *cell->at == b) ? *cell->at++ : 0;
}

static int fits_int64(const uint8_t *digits, Py_ssize_t count, int negative) {
    while (count > 18 && *digits == '0') digits++, count--;
    const char *most = negative ? "9223372036854775808" : "9223372036854775807";
    return count < 19 || (count == 19 && memcmp(digits, most, 19) <= 0);
}

/* What follows the first group of 1,234,567 or 1.234,5, from its second mark on. */
static int kind_of_groups(Bytes cell, int mark) {
    int groups = 1;
    while (skip_either(&cell, mark, mark))
        if (skip_digits(&cell) != 3 || ++groups > 5) return TEXT;
    if (cell.at == cell.end) return mark == '.' ? POINT_GROUPS : COMMA_GROUPS;
    if (!skip_either(&cell, '.', ',') || !skip_digits(&cell) || cell.at != cell.end) return TEXT;
    return mark == '.' ? COMMA : POINT;
}

static int kind_of(Bytes cell) {
    while (skip_either(&cell, ' ', '\t')) {}
    while (cell.at < cell.end && (cell.end[-1] == ' ' || cell.end[-1] == '\t')) cell.end--;
    if (cell.at == cell.end) return BLANK;
    int negative = skip_either(&cell, '+', '-') == '-';
    const uint8_t *digits = cell.at;
    Py_ssize_t whole = skip_digits(&cell);
    int zero_led = whole > 1 && *digits == '0' ? ZERO_LED : 0;
    if (whole && cell.at == cell.end)
        return zero_led | (fits_int64(digits, whole, negative) ? INTEGER : HUGE_INTEGER);
    int mark = skip_either(&cell, '.', ',');
    Py_ssize_t fraction = skip_digits(&cell);
    if (!(whole + fraction) || (mark == ',' && !fraction)) return TEXT;
    if (fraction == 3 && whole >= 1 && whole <= 3 && *digits != '0') {
        if (cell.at == cell.end) return mark == '.' ? POINT_THREE : COMMA_THREE;
        if (*cell.at == '.' || *cell.at == ',') return kind_of_groups(cell, mark);
    }
    if (skip_either(&cell, 'e', 'E')) {
        skip_either(&cell, '+', '-');
        if (!skip_digits(&cell)) return TEXT;
    }
    return cell.at != cell.end ? TEXT : zero_led | (!mark ? FLOAT : mark == '.' ? POINT : COMMA);
}

static PyObject *classify_cells(PyObject *self, PyObject *args) {
    Py_buffer data, offsets, kinds;
    if (!PyArg_ParseTuple(args, "y*y*w*", &data, &offsets, &kinds)) return NULL;
    const uint8_t *base = data.buf;
    const int64_t *bounds = offsets.buf;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < kinds.len; i++)
        ((uint8_t *)kinds.buf)[i] = kind_of((Bytes){base + bounds[i], base + bounds[i + 1]});
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&data);
    PyBuffer_Release(&offsets);
    PyBuffer_Release(&kinds);
    Py_RETURN_NONE;
}

/* ---- Examples, for encode.py ---- */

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
    {"split_rows", split_rows, METH_VARARGS,
     "split_rows(data, ends, widths, delimiter, quote, padded, final) -> count"},
    {"classify_cells", classify_cells, METH_VARARGS, "classify_cells(data, offsets, kinds)"},
    {"put_feature", put_feature, METH_VARARGS,
     "put_feature(key, tag, omit_empty, rows, data, offsets, cursors, out)"},
    {NULL},
};
