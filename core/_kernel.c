/* The few loops that visit every record, compiled so that they run without the GIL.
 *
 * Each has a twin in Python, next to its caller, that defines the result; the tests hold the two
 * equal. Callers allocate all outputs, and all arrays are contiguous and little-endian.
 */
#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <nmmintrin.h>
#define WITH_CRC __attribute__((target("sse4.2")))
#define CRC_WORD _mm_crc32_u64
#define CRC_BYTE _mm_crc32_u8
#elif defined(__AARCH64EL__)
#include <arm_acle.h>
#define WITH_CRC __attribute__((target("+crc")))
#define CRC_WORD __crc32cd
#define CRC_BYTE __crc32cb
#else
#error "No CRC32C instruction here: preshuffle will use its Python path."
#endif

/* ---- TFRecord frames: length (8), its checksum (4), payload, its checksum (4) ---- */

enum { HEADER = 12, FRAMING = 16 };
enum { NO_FAULT, BAD_HEADER, BAD_PAYLOAD, TOO_LARGE };

static uint64_t load64(const uint8_t *p) { uint64_t v; memcpy(&v, p, 8); return v; }
static uint32_t load32(const uint8_t *p) { uint32_t v; memcpy(&v, p, 4); return v; }

WITH_CRC static uint32_t extend_crc(uint32_t crc, const uint8_t *p, size_t n) {
    uint64_t state = (uint32_t)~crc;
    for (; n >= 8; p += 8, n -= 8) state = CRC_WORD(state, load64(p));
    for (; n; p++, n--) state = CRC_BYTE(state, *p);
    return ~(uint32_t)state;
}

static uint32_t masked_crc(const uint8_t *p, size_t n) {
    uint32_t crc = extend_crc(0, p, n);
    return ((crc >> 15) | (crc << 17)) + 0xA282EAD8u;
}

static PyObject *crc32c(PyObject *self, PyObject *args) {
    Py_buffer data;
    unsigned int crc;
    if (!PyArg_ParseTuple(args, "y*I", &data, &crc)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    crc = extend_crc(crc, data.buf, data.len);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&data);
    return PyLong_FromUnsignedLong(crc);
}

static PyObject *scan(PyObject *self, PyObject *args) {
    Py_buffer data, out;
    unsigned long long limit;
    if (!PyArg_ParseTuple(args, "y*w*K", &data, &out, &limit)) return NULL;
    const uint8_t *base = data.buf;
    int64_t *ends = out.buf;
    Py_ssize_t count = 0, at = 0;
    int fault = NO_FAULT;
    Py_BEGIN_ALLOW_THREADS
    while (count < out.len / 8 && data.len - at >= HEADER) {
        const uint8_t *frame = base + at;
        uint64_t length = load64(frame), left = data.len - at;
        if (masked_crc(frame, 8) != load32(frame + 8)) { fault = BAD_HEADER; break; }
        if (length > limit) { fault = TOO_LARGE; break; }
        if (left < FRAMING || length > left - FRAMING) break;
        if (masked_crc(frame + HEADER, length) != load32(frame + HEADER + length)) {
            fault = BAD_PAYLOAD;
            break;
        }
        ends[count++] = at += length + FRAMING;
    }
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&data);
    PyBuffer_Release(&out);
    return Py_BuildValue("ni", count, fault);
}

static PyObject *frame(PyObject *self, PyObject *args) {
    Py_buffer data, offsets, out;
    if (!PyArg_ParseTuple(args, "y*y*w*", &data, &offsets, &out)) return NULL;
    const int64_t *bounds = offsets.buf;
    uint8_t *to = out.buf;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i + 1 < offsets.len / 8; i++) {
        uint64_t length = bounds[i + 1] - bounds[i];
        memcpy(to, &length, 8);
        memcpy(to + HEADER, (const uint8_t *)data.buf + bounds[i], length);
        uint32_t of_length = masked_crc(to, 8), of_payload = masked_crc(to + HEADER, length);
        memcpy(to + 8, &of_length, 4);
        memcpy(to + HEADER + length, &of_payload, 4);
        to += length + FRAMING;
    }
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&data);
    PyBuffer_Release(&offsets);
    PyBuffer_Release(&out);
    Py_RETURN_NONE;
}

/* ---- One feature of a tf.train.Example ---- */

typedef struct { const uint8_t *at, *end; } Bytes;

/* Moves past a length-delimited field with a one-byte tag, or returns 0 and stays. */
static int take_field(Bytes *from, uint8_t tag, Bytes *field) {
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

/* Reads only the layout that protobuf writers produce. For anything else, as for a missing
 * feature, it returns 0 and leaves the verdict to protobuf itself. */
static int find(Bytes example, const char *name, Py_ssize_t size, Bytes *found) {
    Bytes features, entry, key, value, lists;
    int seen = 0;
    if (!take_field(&example, 0x0A, &features)) return 0;
    take_field(&example, 0x12, &lists); /* A SequenceExample's, after its context. */
    if (example.at != example.end) return 0;
    while (features.at != features.end) {
        if (!take_field(&features, 0x0A, &entry) || !take_field(&entry, 0x0A, &key) ||
            !take_field(&entry, 0x12, &value) || entry.at != entry.end)
            return 0;
        if (key.end - key.at == size && !memcmp(key.at, name, size)) *found = value, seen = 1;
    }
    return seen;
}

static PyObject *find_feature(PyObject *self, PyObject *args) {
    Py_buffer data, offsets, starts, lengths;
    const char *name;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "y*y*w*w*y#", &data, &offsets, &starts, &lengths, &name, &size))
        return NULL;
    const uint8_t *base = data.buf;
    const int64_t *bounds = offsets.buf;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i + 1 < offsets.len / 8; i++) {
        Bytes payload = {base + bounds[i] + HEADER, base + bounds[i + 1] - 4}, found = {base, base};
        int seen = find(payload, name, size, &found);
        ((int64_t *)starts.buf)[i] = seen ? found.at - base : -1;
        ((int64_t *)lengths.buf)[i] = seen ? found.end - found.at : 0;
    }
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&data);
    PyBuffer_Release(&offsets);
    PyBuffer_Release(&starts);
    PyBuffer_Release(&lengths);
    Py_RETURN_NONE;
}

/* ---- The keyed permutation of order/permutation.py ---- */

enum { SMALL = 32, ROUNDS = 12, LANES = 64 };

static inline uint64_t keyed(uint64_t key, uint64_t value) {
    uint64_t x = key + (value + 1) * 0x9E3779B97F4A7C15ull;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ull;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBull;
    return x ^ (x >> 31);
}

static uint64_t follow_swaps(uint64_t x, uint64_t size, uint64_t key) {
    for (uint64_t i = 1; i < size; i++) {
        uint64_t j = ((keyed(key, i) >> 32) * (i + 1)) >> 32;
        x ^= -(uint64_t)((x == i) | (x == j)) & (i ^ j);
    }
    return x;
}

/* Walks many indices in step, because the rounds of a single one wait for each other. */
static void walk(uint64_t *x[], uint64_t size[], uint64_t key[], int lanes) {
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

static PyObject *permute(PyObject *self, PyObject *args) {
    Py_buffer indices, sizes, keys;
    if (!PyArg_ParseTuple(args, "w*y*y*", &indices, &sizes, &keys)) return NULL;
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
    PyBuffer_Release(&indices);
    PyBuffer_Release(&sizes);
    PyBuffer_Release(&keys);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"crc32c", crc32c, METH_VARARGS, "crc32c(data, crc) -> crc"},
    {"scan", scan, METH_VARARGS, "scan(data, ends, limit) -> (count, fault)"},
    {"frame", frame, METH_VARARGS, "frame(data, offsets, out)"},
    {"find_feature", find_feature, METH_VARARGS, "find_feature(data, offsets, starts, lengths, name)"},
    {"permute", permute, METH_VARARGS, "permute(indices, sizes, keys), in place"},
    {NULL},
};

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_kernel", NULL, 0, methods};

PyMODINIT_FUNC PyInit__kernel(void) {
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("sse4.2")) {
        PyErr_SetString(PyExc_ImportError, "this processor has no CRC32C instruction");
        return NULL;
    }
#endif
    return PyModule_Create(&module);
}
