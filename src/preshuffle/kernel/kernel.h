/* The few loops that visit every record, compiled so that they run without the GIL.
 *
 * Each has a twin in Python, in the module of the same name, which defines the result; tests
 * compare the two. Callers allocate all outputs, and all arrays are contiguous and little-endian.
 */
#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <string.h>

/* A TFRecord frame: length (8), its checksum (4), payload, its checksum (4). */
enum { HEADER = 12, FRAMING = 16 };

/* Each record is a cache miss or several, so the one this many places on is asked for early. */
enum { AHEAD = 16 };

/* The same function as `keyed` in hashing.py. */
static inline uint64_t keyed(uint64_t key, uint64_t value) {
    uint64_t x = key + (value + 1) * 0x9E3779B97F4A7C15ull;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ull;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBull;
    return x ^ (x >> 31);
}

typedef struct { const uint8_t *at, *end; } Bytes;

/* Moves past a length-delimited field with a one-byte tag, or returns 0 and stays. */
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
