/* The steps of stratified batches. The twin is in halving.py. */
#include "kernel.h"

enum { LANES = 64 };

typedef struct { int64_t rows, low, high; } Run;

WIDE static void halve(const Run *runs, Py_ssize_t stride, int64_t start, int64_t columns, int count,
                       int64_t *restrict k, int64_t *restrict steps) {
    int64_t rows[LANES], low[LANES], high[LANES], before[LANES], all[LANES];
    for (int n = 0; n < count; n++) {
        rows[n] = runs[n * stride].rows, low[n] = runs[n * stride].low, high[n] = runs[n * stride].high;
        before[n] = start, all[n] = columns, steps[n] = 0;
    }
    for (int64_t left = columns - 1; left > 0; left >>= 1)
        for (int n = 0; n < count; n++) {
            int64_t evens = (all[n] + 1) >> 1;
            int64_t early = rows[n] * evens + ((high[n] + 1) >> 1) - ((low[n] + 1) >> 1), is_early = k[n] < early;
            k[n] -= is_early ? 0 : early, steps[n] += is_early ? 0 : evens;
            low[n] = (low[n] + is_early) >> 1, high[n] = (high[n] + is_early) >> 1;
            before[n] = (before[n] + is_early) >> 1, all[n] = (all[n] + is_early) >> 1;
        }
    for (int n = 0; n < count; n++) k[n] += low[n] - before[n];
}

INTERNAL PyObject *find_steps(PyObject *self, PyObject *args) {
    BUFFER runs = {0}, numbers = {0}, steps = {0};
    long long start, columns;
    if (!PyArg_ParseTuple(args, "y*LLw*w*", &runs, &start, &columns, &numbers, &steps)) return NULL;
    Py_ssize_t count = steps.len / 8, stride = runs.len != sizeof(Run);
    REQUIRE(numbers.len == steps.len && (!stride || runs.len == count * (Py_ssize_t)sizeof(Run)));
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i += LANES)
        halve((const Run *)runs.buf + i * stride, stride, start, columns, count - i < LANES ? count - i : LANES,
              (int64_t *)numbers.buf + i, (int64_t *)steps.buf + i);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}
