/* Statistics of the features of many Examples. Twins: feature_stats.py and image_header.py. */
#include "example.h"

/* The flags of `Seen`, in which a kind's own flag is 1 << (kind - 1), and those of `Pixels`. */
enum { SEEN_NO_KIND = 8, NOT_TEXT = 16, NOT_IMAGE = 32 };
enum { GRAY = 1, GRAY_16 = 2, GRAY_PACKED = 4, RGB = 8, RGBA = 16, OTHER = 32 };
enum { COUNT, HEIGHT, WIDTH };
typedef enum { DONE, FULL, UNUSUAL } Outcome;

/* A row of the hash table: a feature's name, the last record that had it, and its FeatureStats. */
typedef struct {
    int64_t name_at, name_length, record;
    int64_t examples, seen, pixels, least[3], most[3];
} Row;

typedef struct { const uint8_t *base; Row *rows; size_t room, used; } Table;

static void note(Row *row, int what, int64_t value) {
    if (value < row->least[what]) row->least[what] = value;
    if (value > row->most[what]) row->most[what] = value;
}

static uint64_t big_endian(const uint8_t *p, int size) {
    uint64_t value = 0;
    while (size--) value = value << 8 | *p++;
    return value;
}

static uint64_t little_endian(const uint8_t *p, int size) {
    uint64_t value = 0;
    while (size--) value = value << 8 | p[size];
    return value;
}

/* Returns how the image stores its pixels, or 0 if this is not an image. */
static int read_header(Bytes image, uint64_t *height, uint64_t *width) {
    const uint8_t *p = image.at;
    size_t size = image.end - p;
    if (size >= 26 && !memcmp(p, "\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16)) {
        int depth = p[24], colour = p[25];
        *width = big_endian(p + 16, 4), *height = big_endian(p + 20, 4);
        if (!colour) return depth == 8 ? GRAY : depth == 16 ? GRAY_16 : GRAY_PACKED;
        return depth != 8 ? OTHER : colour == 2 ? RGB : colour == 6 ? RGBA : OTHER;
    }
    if (size >= 3 && !memcmp(p, "\xff\xd8\xff", 3)) {
        for (size_t at = 2; at + 10 <= size && p[at] == 0xFF;) {
            int marker = p[at + 1], channels = p[at + 9];
            if (marker >= 0xC0 && marker <= 0xC2 && p[at + 4] == 8) {
                *height = big_endian(p + at + 5, 2), *width = big_endian(p + at + 7, 2);
                return channels == 1 ? GRAY : channels == 3 ? RGB : OTHER;
            }
            at += marker == 0xFF ? 1 : 2 + big_endian(p + at + 2, 2);
        }
    }
    if (size >= 54 && !memcmp(p, "BM", 2)) {
        *width = little_endian(p + 18, 4), *height = little_endian(p + 22, 4);
        uint64_t line = (3 * *width + 3) / 4 * 4;
        int plain = little_endian(p + 14, 4) == 40 && little_endian(p + 28, 6) == 24;
        uint64_t start = little_endian(p + 10, 4);
        if (plain && (!*height || line <= size) && start + line * *height == size) return RGB;
    }
    return 0;
}

static void add_bytes(Row *row, Bytes value) {
    uint64_t height, width;
    if (!(row->seen & NOT_TEXT) && !is_text(value)) row->seen |= NOT_TEXT;
    int pixels = read_header(value, &height, &width);
    if (pixels) {
        row->pixels |= pixels;
        note(row, HEIGHT, height);
        note(row, WIDTH, width);
    } else {
        row->seen |= NOT_IMAGE;
    }
}

static int add_feature(Row *row, Bytes feature) {
    int kind = take_list(&feature);
    if (kind < 0) return 0;
    if (kind == NO_KIND) return row->seen |= SEEN_NO_KIND, 1;
    int64_t count = kind == BYTES ? 0 : count_numbers(&feature, kind);
    for (Bytes value; kind == BYTES && take_field(&feature, 0x0A, &value); count++)
        add_bytes(row, value);
    row->examples++, row->seen |= 1 << (kind - 1);
    note(row, COUNT, count);
    return kind == BYTES ? feature.at == feature.end : count >= 0;
}

/* Finds a name's row, or an unused one. That has `name_at` 0, since no name starts a frame. */
static Row *row_of(const Table *table, Bytes name) {
    uint64_t hash = 0xCBF29CE484222325;
    for (const uint8_t *p = name.at; p != name.end; p++) hash = (hash ^ *p) * 0x100000001B3;
    for (hash ^= hash >> 32;; hash++) {
        Row *row = &table->rows[hash & (table->room - 1)];
        if (!row->name_at) return row;
        const uint8_t *known = table->base + row->name_at;
        if (same((Bytes){known, known + row->name_length}, name)) return row;
    }
}

/* A SequenceExample is UNUSUAL here, since the statistics must count it as foreign. */
static Outcome add_example(Table *table, Bytes example, int64_t record) {
    Bytes features = {example.at, example.at}, name, feature;
    take_field(&example, 0x0A, &features);
    if (example.at != example.end) return UNUSUAL;
    while (features.at != features.end) {
        if (!take_entry(&features, &name, &feature)) return UNUSUAL;
        Row *row = row_of(table, name);
        if (!row->name_at) {
            const int64_t unset = (int64_t)1 << 62;
            if (++table->used > table->room / 2) return FULL;
            *row = (Row){name.at - table->base, name.end - name.at, -1,
                         .least = {unset, unset, unset}};
        }
        if (row->record == record || !add_feature(row, feature)) return UNUSUAL;
        row->record = record;
    }
    return DONE;
}

INTERNAL PyObject *survey(PyObject *self, PyObject *args) {
    static const char *outcomes[] = {"done", "full", "unusual"};
    BUFFER data = {0}, offsets = {0}, rows = {0};
    if (!PyArg_ParseTuple(args, "y*y*w*", &data, &offsets, &rows)) return NULL;
    REQUIRE(CUTS(offsets, BETWEEN(offsets), data.len, FRAMING));
    Table table = {data.buf, rows.buf, rows.len / sizeof(Row), 0};
    REQUIRE(table.room && !(table.room & (table.room - 1)));
    const int64_t *bounds = offsets.buf;
    Outcome outcome = DONE;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; outcome == DONE && i + 1 < offsets.len / 8; i++) {
        Bytes payload = {table.base + bounds[i] + HEADER, table.base + bounds[i + 1] - 4};
        outcome = add_example(&table, payload, i);
    }
    Py_END_ALLOW_THREADS
    return PyUnicode_FromString(outcomes[outcome]);
}
