/* The keyed permutation. Its twin is in permutation.py. */
#include "kernel.h"

enum { SMALL = 32, ROUNDS = 12, LANES = 64 };

static uint64_t follow_swaps(uint64_t x, uint64_t size, uint64_t key) {
    for (uint64_t i = 1; i < size; i++) {
        uint64_t j = ((keyed(key, i) >> 32) * (i + 1)) >> 32;
        x ^= -(uint64_t)((x == i) | (x == j)) & (i ^ j);
    }
    return x;
}

/* Applies the Feistel network until each index is below its size. It works on many indices at
 * once, because each round of a single index must wait for the round before it. */
WIDE static void walk(uint64_t *x[], uint64_t size[], uint64_t key[], int lanes) {
    uint64_t high[LANES], low[LANES], high_mask[LANES], low_mask[LANES], low_bits[LANES];
    while (lanes) {
        for (int i = 0; i < lanes; i++) {
            int bits = 64 - __builtin_clzll(size[i] - 1);
            low_bits[i] = bits / 2;
            low_mask[i] = (1ull << low_bits[i]) - 1;
            high_mask[i] = (1ull << (bits - low_bits[i])) - 1;
            high[i] = *x[i] >> low_bits[i];
            low[i] = *x[i] & low_mask[i];
        }
        for (uint64_t round = 0; round < ROUNDS; round += 2) {
            for (int i = 0; i < lanes; i++)
                high[i] = (high[i] + keyed(key[i], low[i] | round << 32)) & high_mask[i];
            for (int i = 0; i < lanes; i++)
                low[i] = (low[i] + keyed(key[i], high[i] | (round + 1) << 32)) & low_mask[i];
        }
        int outside = 0;
        for (int i = 0; i < lanes; i++) {
            uint64_t next = *x[i] = high[i] << low_bits[i] | low[i];
            x[outside] = x[i], size[outside] = size[i], key[outside] = key[i];
            outside += next >= size[i];
        }
        lanes = outside;
    }
}

INTERNAL PyObject *permute(PyObject *self, PyObject *args) {
    BUFFER indices = {0}, sizes = {0}, keys = {0};
    if (!PyArg_ParseTuple(args, "w*y*y*", &indices, &sizes, &keys)) return NULL;
    REQUIRE(sizes.len == 8 || sizes.len == indices.len);
    REQUIRE(keys.len == 8 || keys.len == indices.len);
    uint64_t *x[LANES], size[LANES], key[LANES];
    int lanes = 0;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < indices.len / 8; i++) {
        x[lanes] = (uint64_t *)indices.buf + i;
        size[lanes] = ((const uint64_t *)sizes.buf)[sizes.len == 8 ? 0 : i];
        key[lanes] = ((const uint64_t *)keys.buf)[keys.len == 8 ? 0 : i];
        if (size[lanes] <= SMALL) *x[lanes] = follow_swaps(*x[lanes], size[lanes], key[lanes]);
        else if (++lanes == LANES) walk(x, size, key, lanes), lanes = 0;
    }
    walk(x, size, key, lanes);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}
