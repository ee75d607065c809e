/* The dictionary pages of Parquet. The twin is dictionary.py. */
#include "kernel.h"

/* Each entry of the page is a length of four bytes, and that many bytes. */
INTERNAL PyObject *measure_entries(PyObject *self, PyObject *args) {
    BUFFER page = {0};
    if (!PyArg_ParseTuple(args, "y*", &page)) return NULL;
    Py_ssize_t count = 0, longest = 0;
    for (Py_ssize_t at = 0; at + 4 <= page.len; count++) {
        uint32_t length;
        memcpy(&length, (const uint8_t *)page.buf + at, 4);
        longest = length > longest ? length : longest;
        at += 4 + (Py_ssize_t)length;
    }
    return Py_BuildValue("nn", count, longest);
}
