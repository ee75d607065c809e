/* Finds one of a class's random times by halving the epoch. The twin is in binomial.py. */
#include "kernel.h"

#include <math.h>

/* Each halving waits for the one before, so several turns descend side by side. */
enum { LANES = 64 };

static inline int64_t first_half(uint64_t coins, int64_t half, int64_t count) {
    int64_t heads = __builtin_popcountll(count < 64 ? coins >> (64 - count) : coins);
    if (count > 64) {
        double deviation = heads - 32.5 + (int64_t)(keyed(0, coins) >> 11) * 0x1p-53;
        /* A fused multiply-add would round otherwise than the twin. */
        volatile double spread = deviation * sqrt(count / 4.0 / (16 + 1.0 / 12));
        heads = (int64_t)(count / 2.0 + 0.5 + spread);
    }
    int64_t least = count > half ? count - half : 0, most = count < half ? count : half;
    return heads < least ? least : heads > most ? most : heads;
}

INTERNAL PyObject *descend(PyObject *self, PyObject *args) {
    BUFFER keys = {0}, counts = {0}, targets = {0}, out = {0};
    long long times;
    int by_time;
    if (!PyArg_ParseTuple(args, "y*y*y*Lpw*", &keys, &counts, &targets, &times, &by_time, &out))
        return NULL;
    REQUIRE(keys.len == out.len && counts.len == out.len && targets.len == out.len);
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t first = 0, all = out.len / 8; first < all; first += LANES) {
        const uint64_t *key = (const uint64_t *)keys.buf + first;
        const int64_t *target = (const int64_t *)targets.buf + first;
        int64_t count[LANES], start[LANES] = {0}, earlier[LANES] = {0}, width[LANES];
        int lanes = all - first < LANES ? all - first : LANES, live[LANES], left = 0;
        for (int n = 0; n < lanes; n++) {
            count[n] = ((const int64_t *)counts.buf)[first + n], width[n] = times;
            live[left] = n, left += count[n] > 1;
        }
        for (int64_t half = times / 2, busy; half > 0 && (busy = left); half /= 2)
            for (int i = left = 0; i < busy; i++) {
                int n = live[i];
                int64_t early = first_half(keyed(key[n], start[n] + half), half, count[n]);
                int64_t late = target[n] >= (by_time ? start[n] + half : earlier[n] + early);
                count[n] = early + late * (count[n] - 2 * early), width[n] = half;
                start[n] += half * late, earlier[n] += early * late;
                live[left] = n, left += count[n] > 1;
            }
        for (int n = 0; n < lanes; n++) {
            int64_t time = start[n] + (keyed(key[n], start[n] + width[n] / 2) & (width[n] - 1));
            ((int64_t *)out.buf)[first + n] = by_time ? earlier[n] + count[n] * (time < target[n]) : time;
        }
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}
