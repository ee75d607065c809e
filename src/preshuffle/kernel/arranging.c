/* Packs, cuts and separates the examples of a window. The twins are in arranging.py. */
#include "kernel.h"

#include <stdlib.h>

#define COUNT(buffer) ((buffer).len / 8)
#define SCRATCH __attribute__((cleanup(release)))

static void release(void *pointer) { free(*(void **)pointer); }

static PyObject *refuse(void) {
    PyErr_SetString(PyExc_ValueError, "the arrays do not fit each other");
    return NULL;
}

typedef struct { int64_t room, row; } OpenRow;

/* The number of open rows that have less room than this. They are sorted by their room. */
static int64_t with_less_room(const OpenRow *open, int64_t count, int64_t room) {
    int64_t low = 0;
    while (low < count) {
        int64_t middle = (low + count) / 2;
        if (open[middle].room < room) low = middle + 1;
        else count = middle;
    }
    return low;
}

INTERNAL PyObject *best_fit(PyObject *self, PyObject *args) {
    BUFFER lengths = {0}, groups = {0}, out = {0};
    long long limit;
    if (!PyArg_ParseTuple(args, "y*y*Lw*", &lengths, &groups, &limit, &out)) return NULL;
    if (groups.len != lengths.len || out.len != lengths.len) return refuse();
    const int64_t *length = lengths.buf, *group = groups.buf;
    SCRATCH OpenRow *open = malloc((COUNT(lengths) + 1) * sizeof *open);
    if (!open) return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    for (int64_t i = 0, count = 0, rows = 0; i < COUNT(lengths); i++) {
        if (i && group[i] != group[i - 1]) count = 0;
        int64_t at = with_less_room(open, count, length[i]);
        if (at == count) open[count++] = (OpenRow){limit, rows++};
        OpenRow chosen = {open[at].room - length[i], open[at].row};
        ((int64_t *)out.buf)[i] = chosen.row;
        if (chosen.room) {
            int64_t to = with_less_room(open, at, chosen.room);
            memmove(open + to + 1, open + to, (at - to) * sizeof *open);
            open[to] = chosen;
        } else {
            memmove(open + at, open + at + 1, (--count - at) * sizeof *open);
        }
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

INTERNAL PyObject *cut_batches(PyObject *self, PyObject *args) {
    BUFFER lengths = {0}, groups = {0}, out = {0};
    long long limit;
    if (!PyArg_ParseTuple(args, "y*y*Lw*", &lengths, &groups, &limit, &out)) return NULL;
    if (groups.len != lengths.len || out.len != lengths.len) return refuse();
    const int64_t *length = lengths.buf, *group = groups.buf;
    for (int64_t i = 0, batch = 0, size = 0, longest = 1; i < COUNT(lengths); i++) {
        if (length[i] > longest) longest = length[i];
        if (i && (group[i] != group[i - 1] || size >= limit / longest))
            batch++, size = 0, longest = length[i] > 1 ? length[i] : 1;
        ((int64_t *)out.buf)[i] = batch, size++;
    }
    Py_RETURN_NONE;
}

enum { FEW_PROBES = 64, WASTE = 4 };

/* The seats of a window, and the set of the values that each batch holds. */
typedef struct {
    const uint64_t *values;
    const int64_t *batch;
    int64_t width;
    uint64_t *slots, mask;
} Seats;

static uint64_t *slot_of(const Seats *s, uint64_t key) {
    uint64_t at = key >> 1 & s->mask;
    while (s->slots[at] && s->slots[at] != key) at = (at + 1) & s->mask;
    return s->slots + at;
}

#define EACH_KEY(s, example, seat)                                                     \
    for (uint64_t k = 0, key; k < (uint64_t)(s)->width; k++)                           \
        if ((key = (s)->values[(example) * (s)->width + k]) &&                         \
            (key = keyed(key, (s)->batch[seat]) | 1))

static int fits(const Seats *s, int64_t example, int64_t seat) {
    EACH_KEY(s, example, seat) if (*slot_of(s, key)) return 0;
    return 1;
}

static void enter(Seats *s, int64_t example, int64_t seat) {
    EACH_KEY(s, example, seat) *slot_of(s, key) = key;
}

static void leave(Seats *s, int64_t example, int64_t seat) {
    EACH_KEY(s, example, seat) {
        uint64_t at = slot_of(s, key) - s->slots;
        s->slots[at] = 0;
        /* The keys that follow may have been pushed past this slot. */
        for (uint64_t next; (next = s->slots[at = (at + 1) & s->mask]);) {
            s->slots[at] = 0;
            *slot_of(s, next) = next;
        }
    }
}

INTERNAL PyObject *separate(PyObject *self, PyObject *args) {
    BUFFER values = {0}, batches = {0}, starts = {0}, stops = {0}, ends = {0}, visits = {0}, out = {0};
    if (!PyArg_ParseTuple(args, "y*y*y*y*y*y*w*", &values, &batches, &starts, &stops, &ends, &visits, &out))
        return NULL;
    const int64_t n = COUNT(batches), *start = starts.buf, *stop = stops.buf, *visit = visits.buf;
    const int64_t *end = ends.buf;
    if (!n || values.len % (8 * n) || starts.len != 8 * n || stops.len != 8 * n ||
        ends.len != 8 * n || visits.len != 8 * n || out.len != 8 * n)
        return refuse();
    for (int64_t i = 0; i < n; i++)
        if (start[i] < 0 || start[i] > i || stop[i] <= i || stop[i] > end[i] || end[i] > n ||
            visit[i] < 0 || visit[i] >= n)
            return refuse();
    uint64_t slots = 4;
    while (slots < 2 * (uint64_t)COUNT(values)) slots *= 2;
    SCRATCH uint64_t *table = calloc(slots, 8);
    SCRATCH int64_t *seat_of = malloc(8 * n);
    SCRATCH int64_t *kept = malloc(8 * n);
    SCRATCH uint8_t *settled = calloc(n, 1); /* By seat. */
    if (!table || !seat_of || !kept || !settled) return PyErr_NoMemory();
    Seats s = {values.buf, batches.buf, COUNT(values) / n, table, slots - 1};
    int64_t *who = out.buf, waste = 0, stuck = -1;
    Py_BEGIN_ALLOW_THREADS
    for (int64_t i = 0; i < n; i++) who[i] = seat_of[i] = i;
    for (int64_t i = 0; i < n; i++)
        if (fits(&s, visit[i], visit[i])) enter(&s, visit[i], visit[i]), settled[visit[i]] = 1;

    for (int64_t i = 0; i < n; i++) {
        int64_t x = visit[i], own = seat_of[x], size = stop[x] - start[x];
        if (settled[own]) continue;
        int64_t probes = waste > WASTE * n && size > FEW_PROBES ? FEW_PROBES : size, tried = 0;
        int64_t seat = fits(&s, x, own) ? own : start[x] + (int64_t)(keyed(0, i) % size);
        for (; tried < probes; tried++, seat = seat + 1 < stop[x] ? seat + 1 : start[x])
            if (fits(&s, x, seat) && (!settled[seat] || fits(&s, who[seat], own))) break;
        if (tried == probes) {
            waste += probes;
            continue;
        }
        int64_t y = who[seat];
        if (settled[seat]) leave(&s, y, seat), enter(&s, y, own), settled[own] = 1;
        enter(&s, x, seat), settled[seat] = 1;
        who[own] = y, seat_of[y] = own, who[seat] = x, seat_of[x] = seat;
    }

    for (int64_t first = 0; first < n && stuck < 0; first = end[first]) {
        int64_t count = 0, cursor = 0;
        for (int64_t seat = first; seat < end[first]; seat++)
            if (settled[seat]) kept[count++] = seat;
        for (int64_t seat = first; seat < end[first] && stuck < 0; seat++) {
            if (settled[seat]) continue;
            stuck = seat;
            for (int64_t tried = 0; tried < count && stuck >= 0; tried++) {
                int64_t other = kept[cursor++ % count];
                if (s.batch[other] != s.batch[seat] && fits(&s, who[other], seat))
                    enter(&s, who[seat] = who[other], seat), stuck = -1;
            }
        }
    }
    Py_END_ALLOW_THREADS
    return PyLong_FromLongLong(stuck);
}
