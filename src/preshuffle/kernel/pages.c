/* Measures the pages of Parquet without decoding them. The twin is pages.py. */
#include "kernel.h"

/* Each text is a length of four bytes, and that many bytes. */
INTERNAL PyObject *measure_texts(PyObject *self, PyObject *args) {
    BUFFER page = {0}, lengths = {0};
    if (!PyArg_ParseTuple(args, "y*w*", &page, &lengths)) return NULL;
    for (Py_ssize_t i = 0, at = 0; i < lengths.len / 8 && at + 4 <= page.len; i++) {
        uint32_t length;
        memcpy(&length, (const uint8_t *)page.buf + at, 4);
        at += 4 + (Py_ssize_t)length;
        if (at <= page.len) ((int64_t *)lengths.buf)[i] = length;
    }
    Py_RETURN_NONE;
}

static inline uint64_t number_at(Bytes data, uint64_t bit, int bits) {
    uint64_t word = 0, size = data.end - data.at, byte = bit / 8;
    if (byte + 8 <= size) memcpy(&word, data.at + byte, 8);
    else if (byte < size) memcpy(&word, data.at + byte, size - byte);
    return word >> bit % 8 & ((1ull << bits) - 1);
}

static uint64_t varint_at(Bytes data, uint64_t *at) {
    uint64_t number = 0, byte = 128;
    for (int shift = 0; byte & 128 && shift < 35; shift += 7)
        number |= ((byte = number_at(data, 8 * (*at)++, 8)) & 127) << shift;
    return number;
}

static uint64_t signed_at(Bytes data, uint64_t *at) {
    uint64_t number = varint_at(data, at);
    return number >> 1 ^ -(number & 1);
}

/* A block is its least difference, the bits of each of its parts, and then the packed parts. */
INTERNAL PyObject *measure_deltas(PyObject *self, PyObject *args) {
    BUFFER page = {0}, lengths = {0};
    if (!PyArg_ParseTuple(args, "y*w*", &page, &lengths)) return NULL;
    const Bytes data = {page.buf, (const uint8_t *)page.buf + page.len};
    uint64_t at = 0, done = 0, size = page.len, room = lengths.len / 8, *out = lengths.buf;
    uint64_t block = varint_at(data, &at), parts = varint_at(data, &at);
    uint64_t count = varint_at(data, &at), length = signed_at(data, &at);
    uint64_t each = parts ? block / parts : 0;
    count = count < room ? count : room;
    if (count) out[done++] = length & INT32_MAX;
    while (each && done < count && at < size) {
        uint64_t least = signed_at(data, &at), widths = at;
        at += parts;
        for (uint64_t part = 0; part < parts && done < count; part++) {
            int bits = number_at(data, 8 * (widths + part), 8) % 33;
            for (uint64_t n = 0; n < each && done < count; n++) {
                length += least + number_at(data, 8 * at + n * bits, bits);
                out[done++] = length & INT32_MAX;
            }
            at += each * bits / 8;
        }
    }
    return PyLong_FromUnsignedLongLong(at < size ? at : size);
}

/* A run is a varint, and then one number to repeat, or groups of eight packed ones. */
INTERNAL PyObject *sum_weights(PyObject *self, PyObject *args) {
    BUFFER runs = {0}, weights = {0}, stops = {0}, sums = {0};
    int bits;
    if (!PyArg_ParseTuple(args, "y*iy*y*w*", &runs, &bits, &weights, &stops, &sums)) return NULL;
    REQUIRE(0 <= bits && bits <= 32 && stops.len == sums.len);
    Py_BEGIN_ALLOW_THREADS
    const Bytes data = {runs.buf, (const uint8_t *)runs.buf + runs.len};
    const uint64_t *weight = weights.buf, *stop = stops.buf, known = weights.len / 8;
    uint64_t at = 0, bit = 0, done = 0, left = 0, sum = 0, is_packed = 0;
    for (Py_ssize_t i = 0; i < stops.len / 8; i++) {
        while (done < stop[i] && (left || at < (uint64_t)runs.len)) {
            if (!left) {
                uint64_t header = varint_at(data, &at);
                is_packed = header & 1, bit = 8 * at;
                left = is_packed ? header / 2 * 8 : header / 2;
                at += is_packed ? header / 2 * bits : (uint64_t)(bits + 7) / 8;
            }
            uint64_t count = left < stop[i] - done ? left : stop[i] - done, number;
            done += count, left -= count;
            if (is_packed)
                for (; count; count--, bit += bits)
                    sum += (number = number_at(data, bit, bits)) < known ? weight[number] : 0;
            else if ((number = number_at(data, bit, bits)) < known)
                sum += count * weight[number];
        }
        ((uint64_t *)sums.buf)[i] = sum;
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}
