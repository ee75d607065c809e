/* The keyed permutation. Its twin is in permutation.py. */
#include "kernel.h"

enum { SMALL = 32, ROUNDS = 12, LANES = 64 };

/* Indices that are permuted side by side, because each step of one must wait for the step before. */
typedef struct { uint64_t x[LANES], size[LANES], key[LANES]; Py_ssize_t at[LANES]; int count; } Lanes;

WIDE static void follow_swaps(Lanes *restrict lanes, uint64_t *restrict out) {
    uint64_t largest = 0;
    for (int n = 0; n < lanes->count; n++) largest = lanes->size[n] > largest ? lanes->size[n] : largest;
    for (uint64_t i = 1; i < largest; i++)
        for (int n = 0; n < lanes->count; n++) {
            uint64_t j = ((keyed(lanes->key[n], i) >> 32) * (uint32_t)(i + 1)) >> 32, x = lanes->x[n];
            lanes->x[n] = (i < lanes->size[n]) & ((x == i) | (x == j)) ? x ^ i ^ j : x;
        }
    for (int n = 0; n < lanes->count; n++) out[lanes->at[n]] = lanes->x[n];
    lanes->count = 0;
}

/* Applies the Feistel network once. The indices that are not yet below their size keep a lane. */
WIDE static void walk(Lanes *restrict lanes, uint64_t *restrict out) {
    uint64_t high[LANES], low[LANES], high_mask[LANES], low_mask[LANES], low_bits[LANES], *key = lanes->key;
    int count = lanes->count, outside = 0;
    for (int n = 0; n < count; n++) {
        uint64_t bits = 64 - __builtin_clzll(lanes->size[n] - 1);
        low_bits[n] = bits / 2;
        low_mask[n] = (1ull << low_bits[n]) - 1;
        high_mask[n] = (1ull << (bits - low_bits[n])) - 1;
        high[n] = lanes->x[n] >> low_bits[n];
        low[n] = lanes->x[n] & low_mask[n];
    }
    for (uint64_t round = 0; round < ROUNDS; round += 2) {
        for (int n = 0; n < count; n++) high[n] = (high[n] + keyed(key[n], low[n] | round << 32)) & high_mask[n];
        for (int n = 0; n < count; n++) low[n] = (low[n] + keyed(key[n], high[n] | (round + 1) << 32)) & low_mask[n];
    }
    for (int n = 0; n < count; n++) {
        uint64_t next = out[lanes->at[n]] = high[n] << low_bits[n] | low[n], size = lanes->size[n];
        lanes->x[outside] = next, lanes->size[outside] = size;
        key[outside] = key[n], lanes->at[outside] = lanes->at[n];
        outside += next >= size;
    }
    lanes->count = outside;
}

INTERNAL PyObject *permute(PyObject *self, PyObject *args) {
    BUFFER indices = {0}, sizes = {0}, keys = {0}, out = {0};
    if (!PyArg_ParseTuple(args, "y*y*y*w*", &indices, &sizes, &keys, &out)) return NULL;
    REQUIRE(out.len == indices.len && ONE_OR_EACH(sizes, out) && ONE_OR_EACH(keys, out));
    Lanes small = {0}, large = {0};
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < out.len / 8; i++) {
        Lanes *lanes = ITEM(sizes, i) <= SMALL ? &small : &large;
        int n = lanes->count++;
        lanes->x[n] = ITEM(indices, i), lanes->size[n] = ITEM(sizes, i), lanes->key[n] = ITEM(keys, i);
        lanes->at[n] = i;
        if (small.count == LANES) follow_swaps(&small, out.buf);
        while (large.count == LANES) walk(&large, out.buf);
    }
    follow_swaps(&small, out.buf);
    while (large.count) walk(&large, out.buf);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}
