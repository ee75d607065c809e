/* Shared by text.c and csv_cells.c. */
#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* The kinds of cells, numbered like `Kind` in text.py. */
enum {
    MISSING, BLANK, TEXT, INTEGER, HUGE_INTEGER, FLOAT, POINT, COMMA, POINT_THREE, COMMA_THREE,
    POINT_GROUPS, COMMA_GROUPS, NA, CODE = 15, KINDS, ZERO_LED = 32,
};

INTERNAL int kind_of(Bytes cell);

/* A bit for each of 16 bytes that is `byte`. None is 256. */
static inline uint64_t bits_of(const uint8_t *p, int byte) {
    if (byte > 0xFF) return 0;
#ifdef __SSE2__
    return (unsigned)_mm_movemask_epi8(_mm_cmpeq_epi8(_mm_loadu_si128((const void *)p), _mm_set1_epi8(byte)));
#else
    typedef uint8_t Lanes __attribute__((vector_size(16)));
    const uint64_t ones = 0x0101010101010101, gather = 0x0102040810204080;
    Lanes lanes;
    uint64_t halves[2];
    memcpy(&lanes, p, 16);
    lanes = (Lanes)(lanes == (uint8_t)byte);
    memcpy(halves, &lanes, 16);
    return (halves[0] & ones) * gather >> 56 | (halves[1] & ones) * gather >> 56 << 8;
#endif
}
