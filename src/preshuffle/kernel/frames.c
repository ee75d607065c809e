/* TFRecord frames and their checksums. The twins are in frames.py. */
#include "kernel.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#define WITH_CRC __attribute__((target("sse4.2")))
#define CRC_WORD _mm_crc32_u64
#define CRC_HALF _mm_crc32_u32
#define CRC_BYTE _mm_crc32_u8
#elif defined(__AARCH64EL__)
#include <arm_acle.h>
#define WITH_CRC __attribute__((target("+crc")))
#define CRC_WORD __crc32cd
#define CRC_HALF __crc32cw
#define CRC_BYTE __crc32cb
#else
#error "No CRC32C instruction here: preshuffle will use its Python path."
#endif

enum { NO_FAULT, BAD_HEADER, BAD_PAYLOAD, TOO_LARGE };

static uint64_t load64(const uint8_t *p) { uint64_t v; memcpy(&v, p, 8); return v; }
static uint32_t load32(const uint8_t *p) { uint32_t v; memcpy(&v, p, 4); return v; }

/* The CRC instruction takes three cycles, but a new one can start in every cycle. So long data is
 * summed as three independent lanes. A CRC is linear, so the lanes can then be joined: the table
 * says what a state becomes after a lane of zeros, and the next lane's sum is XORed to that. */
enum { LANE = 1024 };
static uint32_t past_a_lane[4][256];

/* Zeros do not change a state of 0. So a short text is summed as the SHORT bytes that end with it,
 * with those before it masked, and then XORed with what the first state becomes after its length. */
enum { SHORT = 16 };
static uint32_t past_a_text[SHORT + 1];
static const uint8_t zeros_then_ones[2 * SHORT] = {[SHORT ... 2 * SHORT - 1] = 255};

INTERNAL WITH_CRC void prepare_crc(void) {
    for (int length = 0; length <= SHORT; length++) past_a_text[length] = extend_crc(0, zeros_then_ones, length);
    for (int place = 0; place < 4; place++)
        for (uint32_t byte = 0; byte < 256; byte++) {
            uint64_t state = byte << 8 * place;
            for (int at = 0; at < LANE; at += 8) state = CRC_WORD(state, 0);
            past_a_lane[place][byte] = state;
        }
}

static uint32_t carry(uint32_t state) {
    return past_a_lane[0][state & 255] ^ past_a_lane[1][state >> 8 & 255] ^
           past_a_lane[2][state >> 16 & 255] ^ past_a_lane[3][state >> 24];
}

INTERNAL WITH_CRC uint32_t extend_crc(uint32_t crc, const uint8_t *p, size_t n) {
    uint64_t state = (uint32_t)~crc;
    for (; n >= 3 * LANE; p += 3 * LANE, n -= 3 * LANE) {
        uint64_t second = 0, third = 0;
        for (int at = 0; at < LANE; at += 8) {
            state = CRC_WORD(state, load64(p + at));
            second = CRC_WORD(second, load64(p + LANE + at));
            third = CRC_WORD(third, load64(p + 2 * LANE + at));
        }
        state = carry(carry(state) ^ second) ^ third;
    }
    for (; n >= 8; p += 8, n -= 8) state = CRC_WORD(state, load64(p));
    if (n & 4) state = CRC_HALF(state, load32(p)), p += 4;
    for (n &= 3; n; p++, n--) state = CRC_BYTE(state, *p);
    return ~(uint32_t)state;
}

INTERNAL WITH_CRC void measure_stretches(const uint8_t *data, const int64_t *bounds, Py_ssize_t count, uint64_t *out) {
    for (Py_ssize_t i = 0; i < count; i++) {
        uint64_t length = bounds[i + 1] - bounds[i];
        if (length > SHORT || bounds[i + 1] < SHORT) {
            out[i] = length << 32 | extend_crc(0, data + bounds[i], length);
            continue;
        }
        const uint8_t *text = data + bounds[i + 1] - SHORT, *mask = zeros_then_ones + length;
        uint32_t state = CRC_WORD(CRC_WORD(0, load64(text) & load64(mask)), load64(text + 8) & load64(mask + 8));
        out[i] = length << 32 | (state ^ past_a_text[length]);
    }
}

static uint32_t masked_crc(const uint8_t *p, size_t n) {
    uint32_t crc = extend_crc(0, p, n);
    return ((crc >> 15) | (crc << 17)) + 0xA282EAD8u;
}

INTERNAL PyObject *crc32c(PyObject *self, PyObject *args) {
    BUFFER data = {0};
    unsigned int crc;
    if (!PyArg_ParseTuple(args, "y*I", &data, &crc)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    crc = extend_crc(crc, data.buf, data.len);
    Py_END_ALLOW_THREADS
    return PyLong_FromUnsignedLong(crc);
}

INTERNAL PyObject *scan(PyObject *self, PyObject *args) {
    BUFFER data = {0}, out = {0};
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
    return Py_BuildValue("ni", count, fault);
}

INTERNAL PyObject *frame(PyObject *self, PyObject *args) {
    BUFFER data = {0}, offsets = {0}, out = {0};
    if (!PyArg_ParseTuple(args, "y*y*w*", &data, &offsets, &out)) return NULL;
    REQUIRE(CUTS(offsets, BETWEEN(offsets), data.len, 0));
    const int64_t *bounds = offsets.buf;
    REQUIRE(out.len == bounds[BETWEEN(offsets)] - bounds[0] + FRAMING * BETWEEN(offsets));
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
    Py_RETURN_NONE;
}

INTERNAL PyObject *hash_frames(PyObject *self, PyObject *args) {
    BUFFER data = {0}, offsets = {0}, salts = {0};
    if (!PyArg_ParseTuple(args, "y*y*w*", &data, &offsets, &salts)) return NULL;
    REQUIRE(CUTS(offsets, salts.len / 8, data.len, FRAMING));
    const uint8_t *base = data.buf;
    const int64_t *bounds = offsets.buf;
    uint64_t *hashes = salts.buf;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0, count = salts.len / 8; i < count; i++) {
        if (i + AHEAD < count) __builtin_prefetch(base + bounds[i + AHEAD + 1] - 4);
        uint64_t size = bounds[i + 1] - bounds[i];
        hashes[i] = keyed(hashes[i], size << 32 | load32(base + bounds[i + 1] - 4));
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}
