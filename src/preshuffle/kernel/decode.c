/* tf.train.Examples as columns, for decode.py. */
#include "example.h"

/* The planes of the table that `outline` fills. In each, a row is a name and a column a record. */
enum { KIND, COUNT, START, LENGTH };

static Bytes content(PyObject *object) {
    char *at;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(object, &at, &size) < 0) return (Bytes){NULL, NULL};
    return (Bytes){(uint8_t *)at, (uint8_t *)at + size};
}

/* The contents of a tuple of bytes, to be read without the GIL and then freed. */
static Bytes *contents(PyObject *tuple) {
    Py_ssize_t count = PyTuple_Size(tuple);
    Bytes *all = PyMem_Malloc((count + 1) * sizeof *all);
    if (!all) PyErr_NoMemory();
    for (Py_ssize_t i = 0; all && i < count; i++)
        if (!(all[i] = content(PyTuple_GetItem(tuple, i))).at) PyMem_Free(all), all = NULL;
    return all;
}

/* Counts the values of a list that `take_list` gave, or returns -1 for an unusual layout. */
static int64_t count_values(Bytes *list, int kind) {
    if (kind != BYTES) return kind < 0 ? -1 : count_numbers(list, kind);
    Bytes rest = *list, value;
    int64_t count = 0;
    while (take_field(&rest, 0x0A, &value)) count++;
    return rest.at == rest.end ? count : -1;
}

/* Writers tend to keep one order of features, so the search starts after the last hit. */
static Py_ssize_t search(const Bytes *names, Py_ssize_t count, Bytes key, Py_ssize_t last) {
    for (Py_ssize_t tried = 0, i = last; tried < count; tried++) {
        if (++i >= count) i = 0;
        if (same(names[i], key)) return i;
    }
    return -1;
}

/* Fills one record's column of the table. Returns 0 if the layout is unusual. */
static int outline_one(Bytes example, const Bytes *names, Py_ssize_t count, int64_t *column,
                       Py_ssize_t records, uint8_t *unlisted) {
    const uint8_t *base = example.at;
    Bytes features, key, value, last_unlisted = {0};
    if (!take_features(example, &features)) return 0;
    for (Py_ssize_t last = -1, plane = count * records; features.at != features.end;) {
        if (!take_entry(&features, &key, &value)) return 0;
        int kind = take_list(&value);
        int64_t values = count_values(&value, kind);
        if (values < 0) return 0;
        Py_ssize_t found = search(names, count, key, last);
        if (found < 0) {
            if (values) *unlisted = 1, last_unlisted = key;
            else if (last_unlisted.at && same(last_unlisted, key)) return 0; /* It is empty now. */
            continue;
        }
        int64_t *cell = column + (last = found) * records;
        cell[KIND * plane] = values ? kind : NO_KIND;
        cell[COUNT * plane] = values;
        cell[START * plane] = value.at - base;
        cell[LENGTH * plane] = value.end - value.at;
    }
    return 1;
}

INTERNAL PyObject *outline(PyObject *self, PyObject *args) {
    PyObject *records, *names;
    BUFFER table = {0}, unlisted = {0};
    if (!PyArg_ParseTuple(args, "O!O!w*w*", &PyTuple_Type, &records, &PyTuple_Type, &names, &table,
                          &unlisted))
        return NULL;
    Py_ssize_t rows = PyTuple_Size(records), count = PyTuple_Size(names);
    REQUIRE(table.len == 4 * 8 * count * rows && unlisted.len == rows);
    Bytes *examples = contents(records), *keys = examples ? contents(names) : NULL;
    int usual = keys != NULL;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; usual && i < rows; i++)
        usual = outline_one(examples[i], keys, count, (int64_t *)table.buf + i, rows,
                            (uint8_t *)unlisted.buf + i);
    Py_END_ALLOW_THREADS
    PyObject *result = keys ? PyBool_FromLong(usual) : NULL;
    PyMem_Free(examples);
    PyMem_Free(keys);
    return result;
}

/* Appends a list's values to the `filled` ones in `all`. Returns how many there are then, which is
 * more than `total` if they do not fit or if an exception is set. */
static Py_ssize_t append(Bytes list, int kind, PyObject *all, Py_ssize_t filled, Py_ssize_t total) {
    if (kind == BYTES) {
        for (Bytes value; take_field(&list, 0x0A, &value) && filled++ < total;) {
            PyObject *item = PyBytes_FromStringAndSize((char *)value.at, value.end - value.at);
            if (!item || PyList_SetItem(all, filled - 1, item) < 0) return total + 1;
        }
        return filled;
    }
    char *to = PyByteArray_AsString(all);
    if (kind == FLOAT) {
        Py_ssize_t count = (list.end - list.at) / 4;
        if (count <= total - filled) memcpy(to + 4 * filled, list.at, 4 * count);
        return filled + count;
    }
    for (uint64_t value = 0, shift = 0; list.at != list.end; list.at++) {
        value |= (uint64_t)(*list.at & 0x7F) << shift % 64;
        shift += 7;
        if (*list.at >= 0x80) continue;
        if (filled++ == total) break;
        memcpy(to + 8 * (filled - 1), &value, 8), value = shift = 0;
    }
    return filled;
}

/* Collects all the values of one feature. `outline` has found their `kind` and their `total`. */
INTERNAL PyObject *gather_values(PyObject *self, PyObject *args) {
    PyObject *records;
    BUFFER starts = {0}, lengths = {0};
    int kind;
    Py_ssize_t total, filled = 0;
    if (!PyArg_ParseTuple(args, "O!y*y*in", &PyTuple_Type, &records, &starts, &lengths, &kind,
                          &total))
        return NULL;
    REQUIRE(starts.len == 8 * PyTuple_Size(records) && lengths.len == starts.len);
    REQUIRE(0 <= total && total < PY_SSIZE_T_MAX / 8);
    PyObject *all = kind == BYTES
                        ? PyList_New(total)
                        : PyByteArray_FromStringAndSize(NULL, total * (kind == FLOAT ? 4 : 8));
    for (Py_ssize_t i = 0; all && i < starts.len / 8 && filled <= total; i++) {
        Bytes record = content(PyTuple_GetItem(records, i));
        uint64_t start = ((int64_t *)starts.buf)[i], length = ((int64_t *)lengths.buf)[i];
        uint64_t size = record.end - record.at;
        if (!record.at || start > size || length > size - start) filled = total + 1;
        else filled = append((Bytes){record.at + start, record.at + start + length}, kind, all, filled, total);
    }
    if (filled != total) Py_CLEAR(all);
    REQUIRE(filled == total || PyErr_Occurred());
    return all;
}

INTERNAL PyObject *list_payloads(PyObject *self, PyObject *args) {
    BUFFER data = {0}, offsets = {0};
    if (!PyArg_ParseTuple(args, "y*y*", &data, &offsets)) return NULL;
    REQUIRE(CUTS(offsets, BETWEEN(offsets), data.len, FRAMING));
    const int64_t *bounds = offsets.buf;
    PyObject *result = PyList_New(offsets.len / 8 - 1);
    for (Py_ssize_t i = 0; result && i + 1 < offsets.len / 8; i++) {
        PyObject *item = PyBytes_FromStringAndSize((char *)data.buf + bounds[i] + HEADER,
                                                   bounds[i + 1] - bounds[i] - FRAMING);
        if (!item || PyList_SetItem(result, i, item) < 0) Py_CLEAR(result);
    }
    return result;
}
