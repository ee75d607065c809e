/* Copies values that lie scattered in memory or in a file. See gather.py and take.py. */
#include "kernel.h"

#include <setjmp.h>
#include <signal.h>
#include <unistd.h>

enum { LINE = 64, LINES = 6 };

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

/* Takes values from the buffers of several Arrow arrays. A pick is the number of an array in its
 * upper half, and an index into that array in its lower half. */
typedef struct { uint32_t index, array; } Pick;

#define TAKE_EACH(width) \
    for (Py_ssize_t i = 0; i < count; i++) \
        memcpy(to + i * (width), from[pick[i].array] + pick[i].index * (size_t)(width), width)

INTERNAL PyObject *take_values(PyObject *self, PyObject *args) {
    BUFFER sources = {0}, picks = {0}, out = {0};
    Py_ssize_t width;
    if (!PyArg_ParseTuple(args, "y*y*nw*", &sources, &picks, &width, &out)) return NULL;
    const uint8_t *const *from = sources.buf;
    const Pick *pick = picks.buf;
    uint8_t *restrict to = out.buf;
    Py_ssize_t count = picks.len / sizeof *pick;
    REQUIRE(width > 0 && out.len / width == count);
    Py_BEGIN_ALLOW_THREADS
    switch (width) {
    case 1: TAKE_EACH(1); break;
    case 2: TAKE_EACH(2); break;
    case 4: TAKE_EACH(4); break;
    case 8: TAKE_EACH(8); break;
    default: TAKE_EACH(width);
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

INTERNAL PyObject *take_bits(PyObject *self, PyObject *args) {
    BUFFER sources = {0}, picks = {0}, out = {0};
    if (!PyArg_ParseTuple(args, "y*y*w*", &sources, &picks, &out)) return NULL;
    const struct { const uint8_t *bits; uint64_t first; } *from = sources.buf;
    const Pick *pick = picks.buf;
    Py_ssize_t count = picks.len / sizeof *pick;
    REQUIRE(out.len == (count + 7) / 8);
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i += 8) {
        unsigned byte = 0;
        for (int bit = 0; bit < 8 && i + bit < count; bit++) {
            const uint8_t *bits = from[pick[i + bit].array].bits;
            uint64_t at = from[pick[i + bit].array].first + pick[i + bit].index;
            byte |= (bits ? bits[at / 8] >> at % 8 & 1 : 1) << bit;
        }
        ((uint8_t *)out.buf)[i / 8] = byte;
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

/* An array of texts, or of lists whose items have a fixed width. */
typedef struct { const void *offsets; const uint8_t *data, *end; } Stretches;

#define MEASURE_EACH(type) \
    for (Py_ssize_t i = 0; i < count; i++) { \
        const type *bounds = (const type *)from[pick[i].array].offsets + pick[i].index; \
        int is_valid = !bits || bits[i / 8] >> i % 8 & 1; \
        ((type *)offsets.buf)[i + 1] = total += is_valid * (bounds[1] - bounds[0]); \
    }

INTERNAL PyObject *take_offsets(PyObject *self, PyObject *args) {
    BUFFER sources = {0}, picks = {0}, valid = {0}, offsets = {0};
    if (!PyArg_ParseTuple(args, "y*y*z*w*", &sources, &picks, &valid, &offsets)) return NULL;
    const Stretches *from = sources.buf;
    const Pick *pick = picks.buf;
    const uint8_t *bits = valid.buf;
    Py_ssize_t count = picks.len / sizeof *pick, width = offsets.len / (count + 1), total = 0;
    REQUIRE((width == 4 || width == 8) && (!bits || valid.len == (count + 7) / 8));
    Py_BEGIN_ALLOW_THREADS
    memset(offsets.buf, 0, width);
    if (width == 4) MEASURE_EACH(int32_t) else MEASURE_EACH(int64_t)
    Py_END_ALLOW_THREADS
    return PyLong_FromSsize_t(total);
}

/* A copy of a fixed length needs no call and no branch. The next stretch overwrites the excess. */
enum { SHORT = 32 };

#define COPY_EACH(type) \
    for (; i < count; i++) { \
        const Stretches *array = from + pick[i].array; \
        const uint8_t *start = array->data + ((const type *)array->offsets)[pick[i].index] * unit; \
        Py_ssize_t length = (((type *)offsets.buf)[i + 1] - ((type *)offsets.buf)[i]) * unit; \
        if ((size_t)length > (size_t)(end - to)) break; \
        if (length <= SHORT && array->end - start >= SHORT && end - to >= SHORT) \
            memcpy(to, start, SHORT); \
        else if (length) memcpy(to, start, length); \
        to += length; \
    }

INTERNAL PyObject *take_stretches(PyObject *self, PyObject *args) {
    BUFFER sources = {0}, picks = {0}, offsets = {0}, out = {0};
    Py_ssize_t unit;
    if (!PyArg_ParseTuple(args, "y*y*y*nw*", &sources, &picks, &offsets, &unit, &out)) return NULL;
    const Stretches *from = sources.buf;
    const Pick *pick = picks.buf;
    uint8_t *to = out.buf, *end = to + out.len;
    Py_ssize_t count = picks.len / sizeof *pick, width = offsets.len / (count + 1), i = 0;
    REQUIRE(width == 4 || width == 8);
    Py_BEGIN_ALLOW_THREADS
    if (width == 4) COPY_EACH(int32_t) else COPY_EACH(int64_t)
    Py_END_ALLOW_THREADS
    REQUIRE(i == count && to == end);
    Py_RETURN_NONE;
}
