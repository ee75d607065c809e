/* Shared by the C files, which hold the few loops that visit every record. Most release the GIL.
 *
 * Each function has a twin in a Python module in this folder. The twin defines the result, and
 * tests compare the two. Arrays are contiguous and little-endian, and only that Python module
 * makes sure of their sizes and types.
 */
#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <string.h>

/* Declares Py_buffers that are released when their function returns. Each must start as {0}. */
#define BUFFER __attribute__((cleanup(PyBuffer_Release))) Py_buffer

/* A TFRecord frame: length (8), its checksum (4), payload, its checksum (4). */
enum { HEADER = 12, FRAMING = 16 };

/* Each record costs a cache miss, so loops prefetch the record this many items ahead. */
enum { AHEAD = 16 };

/* The same function as `keyed` in hashing.py. */
static inline uint64_t keyed(uint64_t key, uint64_t value) {
    uint64_t x = key + (value + 1) * 0x9E3779B97F4A7C15ull;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ull;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBull;
    return x ^ (x >> 31);
}

typedef struct { const uint8_t *at, *end; } Bytes;

/* If `from` starts with a length-delimited protobuf field that has this one-byte tag, sets `field`
 * to its content and moves `from` past it. Otherwise returns 0 and changes nothing. */
static inline int take_field(Bytes *from, uint8_t tag, Bytes *field) {
    const uint8_t *p = from->at;
    if (p == from->end || *p++ != tag) return 0;
    uint64_t length = 0;
    for (int shift = 0;; shift += 7) {
        if (p == from->end || shift > 28) return 0;
        length |= (uint64_t)(*p & 0x7F) << shift;
        if (!(*p++ & 0x80)) break;
    }
    if (length > (uint64_t)(from->end - p)) return 0;
    *field = (Bytes){p, p + length};
    from->at = p + length;
    return 1;
}
