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

/* Marks a function that module.c uses, and that no other library may see or replace. */
#define INTERNAL __attribute__((visibility("hidden")))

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

/* The CRC-32C of `n` bytes, continued from that of the bytes before them. */
INTERNAL uint32_t extend_crc(uint32_t crc, const uint8_t *p, size_t n);
