/* Copies values that lie scattered in memory or in a file. See gather.py. */
#include "kernel.h"

#include <setjmp.h>
#include <signal.h>
#include <unistd.h>

static void copy(const uintptr_t *from, const int64_t *bounds, Py_ssize_t count, uint8_t *to) {
    for (Py_ssize_t i = 0; i < count; i++) {
        if (i + AHEAD < count) {
            int64_t length = bounds[i + AHEAD + 1] - bounds[i + AHEAD];
            for (int64_t at = 0; at < length + LINE && at < LINES * LINE; at += LINE)
                __builtin_prefetch((const void *)(from[i + AHEAD] + at));
        }
        memcpy(to + bounds[i], (const void *)from[i], bounds[i + 1] - bounds[i]);
    }
}

/* Reading a mapped file that someone has cut short raises SIGBUS, which must not end the process.
 * The handler is installed only while a thread is copying. The GIL guards the count of those. */
static _Thread_local sigjmp_buf *volatile escape;
static struct sigaction previous;
static int copying;

static void on_bus_error(int number) {
    if (escape) siglongjmp(*escape, 1);
    sigaction(SIGBUS, &previous, NULL);
    raise(number);
}

static int copy_guarded(const uintptr_t *from, const int64_t *bounds, Py_ssize_t count, void *to) {
    sigjmp_buf here;
    if (sigsetjmp(here, 1)) return escape = NULL, 0;
    escape = &here;
    copy(from, bounds, count, to);
    return escape = NULL, 1;
}

INTERNAL PyObject *gather(PyObject *self, PyObject *args) {
    BUFFER addresses = {0}, offsets = {0}, out = {0};
    int whole;
    if (!PyArg_ParseTuple(args, "y*y*w*", &addresses, &offsets, &out)) return NULL;
    REQUIRE(CUTS(offsets, addresses.len / 8, out.len, 0));
    if (!copying++) sigaction(SIGBUS, &(struct sigaction){.sa_handler = on_bus_error}, &previous);
    Py_BEGIN_ALLOW_THREADS
    whole = copy_guarded(addresses.buf, offsets.buf, addresses.len / 8, out.buf);
    Py_END_ALLOW_THREADS
    if (!--copying) sigaction(SIGBUS, &previous, NULL);
    return PyBool_FromLong(whole);
}

INTERNAL PyObject *read_runs(PyObject *self, PyObject *args) {
    BUFFER runs = {0}, out = {0};
    int descriptor;
    if (!PyArg_ParseTuple(args, "iy*w*", &descriptor, &runs, &out)) return NULL;
    const struct { int64_t offset, start, stop; } *run = runs.buf;
    Py_ssize_t done = 0, count = runs.len / sizeof *run;
    for (Py_ssize_t i = 0; i < count; i++)
        REQUIRE(0 <= run[i].start && run[i].start <= run[i].stop && run[i].stop <= out.len);
    Py_BEGIN_ALLOW_THREADS
    for (; done < count; done++, run++) {
        int64_t length = run->stop - run->start;
        if (pread(descriptor, (char *)out.buf + run->start, length, run->offset) != length) break;
    }
    Py_END_ALLOW_THREADS
    return PyLong_FromSsize_t(done);
}
