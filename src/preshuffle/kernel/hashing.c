/* The hashes of texts and of columns. The twins are in hashing.py. */
#include "kernel.h"

WIDE static void key_each(const Py_buffer keys, const uint64_t *values, Py_ssize_t count, uint64_t *restrict out) {
    for (Py_ssize_t i = 0; i < count; i++) out[i] = keyed(ITEM(keys, i), values[i]);
}

INTERNAL PyObject *hash_keyed(PyObject *self, PyObject *args) {
    BUFFER keys = {0}, values = {0}, out = {0};
    if (!PyArg_ParseTuple(args, "y*y*w*", &keys, &values, &out)) return NULL;
    REQUIRE(values.len == out.len && ONE_OR_EACH(keys, out));
    Py_BEGIN_ALLOW_THREADS
    key_each(keys, values.buf, out.len / 8, out.buf);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

INTERNAL PyObject *hash_texts(PyObject *self, PyObject *args) {
    BUFFER data = {0}, offsets = {0}, out = {0};
    if (!PyArg_ParseTuple(args, "y*y*w*", &data, &offsets, &out)) return NULL;
    REQUIRE(CUTS(offsets, out.len / 8, data.len, 0));
    const int64_t *bounds = offsets.buf;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < out.len / 8; i++) {
        const uint8_t *text = (const uint8_t *)data.buf + bounds[i];
        uint64_t length = bounds[i + 1] - bounds[i], sum = 0;
        for (uint64_t at = 0; at < length; at++) sum += keyed(0, at << 8 | text[at]);
        ((uint64_t *)out.buf)[i] = keyed(sum, length);
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

/* Runs `statement` with `value` as each of `count` unsigned integers in `data`, and `i` as its index. */
#define EACH_AS(type, statement) \
    for (Py_ssize_t i = 0; i < count; i++) { \
        type value; \
        memcpy(&value, data + i * sizeof value, sizeof value); \
        statement; \
    }
#define EACH(statement) \
    if (width == 1) EACH_AS(uint8_t, statement) \
    else if (width == 2) EACH_AS(uint16_t, statement) \
    else if (width == 4) EACH_AS(uint32_t, statement) \
    else EACH_AS(uint64_t, statement)

static int is_width(int width) { return width == 1 || width == 2 || width == 4 || width == 8; }

WIDE static void add_each(const char *data, int width, Py_ssize_t count, uint64_t key, uint64_t *restrict sums) {
    EACH(sums[i] += keyed(key, value))
}

INTERNAL PyObject *add_number_hashes(PyObject *self, PyObject *args) {
    BUFFER data = {0}, out = {0};
    unsigned long long key;
    if (!PyArg_ParseTuple(args, "y*Kw*", &data, &key, &out)) return NULL;
    REQUIRE(is_width(data.itemsize) && data.len / data.itemsize == out.len / 8);
    Py_BEGIN_ALLOW_THREADS
    add_each(data.buf, data.itemsize, out.len / 8, key, out.buf);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

WIDE static uint64_t hash_list(const char *data, int width, Py_ssize_t count, int hashed) {
    uint64_t sum = 0;
    if (hashed) EACH_AS(uint64_t, sum += keyed(value, i))
    else EACH(sum += keyed(keyed(0, value), i))
    return keyed(sum, count);
}

INTERNAL PyObject *hash_lists(PyObject *self, PyObject *args) {
    BUFFER items = {0}, offsets = {0}, out = {0};
    int hashed;
    if (!PyArg_ParseTuple(args, "y*y*pw*", &items, &offsets, &hashed, &out)) return NULL;
    const int64_t *bounds = offsets.buf, width = items.itemsize;
    REQUIRE((hashed ? width == 8 : is_width(width)) && CUTS(offsets, out.len / 8, items.len / width, 0));
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < out.len / 8; i++) {
        const char *first = (const char *)items.buf + bounds[i] * width;
        ((uint64_t *)out.buf)[i] = hash_list(first, width, bounds[i + 1] - bounds[i], hashed);
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

INTERNAL PyObject *add_byte_hashes(PyObject *self, PyObject *args) {
    BUFFER data = {0}, offsets = {0}, out = {0};
    unsigned long long key;
    if (!PyArg_ParseTuple(args, "y*y*Kw*", &data, &offsets, &key, &out)) return NULL;
    REQUIRE(CUTS(offsets, out.len / 8, data.len, 0));
    const int64_t *bounds = offsets.buf;
    Py_BEGIN_ALLOW_THREADS
    uint64_t measured[256];
    for (Py_ssize_t i = 0, left = out.len / 8; left > 0; i += 256, left -= 256) {
        Py_ssize_t count = left < 256 ? left : 256;
        measure_stretches(data.buf, bounds + i, count, measured);
        add_each((const char *)measured, 8, count, key, (uint64_t *)out.buf + i);
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

/* A fingerprint has two lanes. Each sums a term for every word and its place. */
typedef struct { uint64_t first, second; } Lanes;

static inline Lanes term(Lanes keys, uint64_t place, uint64_t word) {
    word ^= word >> 32;
    return (Lanes){keyed(keys.first + place * 0xD1342543DE82EF95ull, word),
                   keyed(keys.second + place * 0xDA942042E4DD58B7ull, word)};
}

/* Each sort of word has places of its own. */
static const uint64_t UNSIGNED = 1ull << 60, FRACTION = 2ull << 60, LENGTH = 3ull << 60;

static inline Lanes of_signed(Lanes keys, uint64_t place, int64_t value) { return term(keys, place, value); }

static inline Lanes of_unsigned(Lanes keys, uint64_t place, uint64_t value) {
    return term(keys, place + (value >> 63) * UNSIGNED, value);
}

static inline Lanes of_float(Lanes keys, uint64_t place, double value) {
    /* Masks take the place of branches, so that the compiler can vectorise. */
    uint64_t bits;
    memcpy(&bits, &value, 8);
    uint64_t size = bits << 1 >> 1, negative = -(bits >> 63), exponent = (size >> 52) - 1023;
    uint64_t digits = bits << 11 | 1ull << 63, whole = digits >> (~exponent & 63);
    uint64_t is_whole = -(uint64_t)((exponent < 64) & (digits << 1 << (exponent & 63) == 0) & (whole <= (~negative | 1ull << 63)));
    uint64_t other = size > 0x7FF0000000000000ull ? 0x7FF8000000000000ull : bits, is_other = ~is_whole & -(uint64_t)(size != 0);
    place += (is_whole & ~negative & -(whole >> 63) & UNSIGNED) | (is_other & FRACTION);
    return term(keys, place, (is_whole & ((whole ^ negative) - negative)) | (is_other & other));
}

#define ADD_TERMS(type, of) { \
    const type *values = data; \
    for (Py_ssize_t i = 0; !bounds && i < count; i++) { \
        Lanes each = of(keys, places[i], values[i]); \
        first[i] += each.first, second[i] += each.second; \
    } \
    for (Py_ssize_t i = 0; bounds && i < count; i++) { \
        Lanes sum = {0}; \
        for (int64_t at = bounds[i]; at < bounds[i + 1]; at++) { \
            Lanes each = of(keys, places[i] + (at - bounds[i]), values[at]); \
            sum.first += each.first, sum.second += each.second; \
        } \
        first[i] += sum.first, second[i] += sum.second; \
    } \
}

WIDE static void add_terms(const void *data, int kind, int width, const int64_t *bounds, Py_ssize_t count, Lanes keys,
                           const uint64_t *places, uint64_t *restrict first, uint64_t *restrict second) {
    if (kind == 'f' && width == 4) ADD_TERMS(float, of_float)
    else if (kind == 'f') ADD_TERMS(double, of_float)
    else if (width == 4) ADD_TERMS(int32_t, of_signed)
    else if (kind == 'i') ADD_TERMS(int64_t, of_signed)
    else ADD_TERMS(uint64_t, of_unsigned)
}

INTERNAL PyObject *add_number_prints(PyObject *self, PyObject *args) {
    BUFFER data = {0}, offsets = {0}, places = {0}, out = {0};
    unsigned long long first, second;
    int kind;
    if (!PyArg_ParseTuple(args, "y*Cy*(KK)y*w*", &data, &kind, &offsets, &first, &second, &places, &out)) return NULL;
    const Py_ssize_t count = places.len / 8, width = data.itemsize;
    REQUIRE((width == 4 || width == 8) && out.len == 16 * count);
    REQUIRE(offsets.len ? CUTS(offsets, count, data.len / width, 0) : data.len / width == count);
    Py_BEGIN_ALLOW_THREADS
    uint64_t *sums = out.buf;
    add_terms(data.buf, kind, width, offsets.len ? offsets.buf : NULL, count, (Lanes){first, second}, places.buf, sums, sums + count);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

WIDE static void add_stretches(const uint8_t *data, const int64_t *bounds, Py_ssize_t count, Lanes keys,
                               const uint64_t *places, uint64_t *restrict first, uint64_t *restrict second) {
    for (Py_ssize_t i = 0; i < count; i++) {
        const uint8_t *text = data + bounds[i];
        uint64_t length = bounds[i + 1] - bounds[i], last = 0;
        if (bounds[count] - bounds[i] - length / 8 * 8 >= 8) { /* One load is quicker, where it stays within the data. */
            memcpy(&last, text + length / 8 * 8, 8);
            last &= (1ull << length % 8 * 8) - 1;
        } else memcpy(&last, text + length / 8 * 8, length % 8);
        Lanes sum = term(keys, length / 8, last);
        for (uint64_t at = 0; at < length / 8; at++) {
            uint64_t word;
            memcpy(&word, text + 8 * at, 8);
            Lanes each = term(keys, at, word);
            sum.first += each.first, sum.second += each.second;
        }
        sum = term(sum, places[i] + LENGTH, length);
        first[i] += sum.first, second[i] += sum.second;
    }
}

INTERNAL PyObject *add_byte_prints(PyObject *self, PyObject *args) {
    BUFFER data = {0}, offsets = {0}, places = {0}, out = {0};
    unsigned long long first, second;
    if (!PyArg_ParseTuple(args, "y*y*(KK)y*w*", &data, &offsets, &first, &second, &places, &out)) return NULL;
    const Py_ssize_t count = places.len / 8;
    REQUIRE(out.len == 16 * count && CUTS(offsets, count, data.len, 0));
    Py_BEGIN_ALLOW_THREADS
    uint64_t *sums = out.buf;
    add_stretches(data.buf, offsets.buf, count, (Lanes){first, second}, places.buf, sums, sums + count);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}
