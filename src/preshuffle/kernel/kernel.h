/* Shared by the C files, which hold the few loops that visit every record. Most release the GIL.
 *
 * Each function has a twin in a Python module in this folder. The twin defines the result, and
 * tests compare the two. Arrays are contiguous and little-endian. Each function first checks that
 * their lengths and offsets agree. Only bare addresses are taken on trust.
 */
#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <string.h>

/* Marks a function that module.c uses, and that no other library may see or replace. */
#define INTERNAL __attribute__((visibility("hidden")))

/* Declares Py_buffers that are released when their function returns. Each must start as {0}. */
#define BUFFER __attribute__((cleanup(PyBuffer_Release))) Py_buffer

/* Raises ValueError unless the arguments meet this condition. */
#define REQUIRE(condition) \
    if (!(condition)) return PyErr_Format(PyExc_ValueError, "%s requires %s", __func__, #condition)

/* Whether `count` + 1 offsets cut stretches of at least `least` items out of `size` items. */
INTERNAL int ascend(const int64_t *offsets, Py_ssize_t count, int64_t size, int64_t least);

/* The same for a buffer, which must hold just these offsets. */
#define CUTS(offsets, count, size, least) \
    ((offsets).len == 8 * ((count) + 1) && ascend((offsets).buf, count, size, least))

/* How many stretches lie between a buffer's offsets. */
#define BETWEEN(offsets) ((offsets).len / 8 - 1)

/* For a buffer of 64-bit numbers that has one for each of another's, or one for all. */
#define ONE_OR_EACH(numbers, other) ((numbers).len == 8 || (numbers).len == (other).len)
#define ITEM(numbers, i) (((const uint64_t *)(numbers).buf)[(numbers).len == 8 ? 0 : (i)])

/* AVX-512 multiplies eight lanes at once. The loader picks the version that the processor runs. */
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12
#define WIDE __attribute__((target_clones("arch=x86-64-v4", "default")))
#else
#define WIDE
#endif

/* A TFRecord frame: length (8), its checksum (4), payload, its checksum (4). */
enum { HEADER = 12, FRAMING = 16 };

/* Each record costs a cache miss, so loops prefetch the record this many items ahead: at most
 * LINES lines of the cache. */
enum { AHEAD = 16, LINE = 64, LINES = 6 };

/* The same function as `keyed` in hashing.py. */
static inline uint64_t keyed(uint64_t key, uint64_t value) {
    uint64_t x = key + (value + 1) * 0x9E3779B97F4A7C15ull;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ull;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBull;
    return x ^ (x >> 31);
}

typedef struct { const uint8_t *at, *end; } Bytes;

/* Compares names. They are short, so a call of memcmp would cost more than the comparison. */
static inline int same(Bytes a, Bytes b) {
    if (a.end - a.at != b.end - b.at) return 0;
    for (; a.end - a.at >= 4; a.at += 4, b.at += 4)
        if (memcmp(a.at, b.at, 4)) return 0;
    while (a.at != a.end)
        if (*a.at++ != *b.at++) return 0;
    return 1;
}

static inline uint64_t hash_of_name(Bytes name) {
    uint64_t hash = 0xCBF29CE484222325;
    for (const uint8_t *p = name.at; p != name.end; p++) hash = (hash ^ *p) * 0x100000001B3;
    return hash ^ hash >> 32;
}

/* Why a function that fills a hash table has stopped. See hash_tables.py. */
typedef enum { DONE, FULL, UNUSUAL } Outcome;

/* The CRC-32C of `n` bytes, continued from that of the bytes before them. */
INTERNAL uint32_t extend_crc(uint32_t crc, const uint8_t *p, size_t n);

/* The CRC-32C of each of `count` stretches of `data`, with its length in the upper half. */
INTERNAL void measure_stretches(const uint8_t *data, const int64_t *bounds, Py_ssize_t count, uint64_t *out);
