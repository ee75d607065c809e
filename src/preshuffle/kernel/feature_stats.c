/* Statistics of the features of many Examples. Twins: feature_stats.py and image_header.py. */
#include "example.h"

/* The flags of `Seen`, in which a kind's own flag is 1 << (kind - 1), and those of `Pixels`. */
enum { SEEN_NO_KIND = 8, NOT_TEXT = 16, NOT_IMAGE = 32 };
enum { GRAY = 1, GRAY_16 = 2, GRAY_PACKED = 4, RGB = 8, RGBA = 16, OTHER = 32 };
enum { COUNT, HEIGHT, WIDTH };

/* A row of the hash table: a feature's name, the last record that had it, the row of the feature
 * that followed it there, and its FeatureStats. */
typedef struct {
    int64_t name_at, name_length, record, next;
    int64_t examples, seen, pixels, least[3], most[3];
} Row;

typedef struct {
    const uint8_t *base;
    Row *rows, *last;
    size_t room, used;
    int64_t foreign;
    int with_contents;
} Table;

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

static int add_feature(Row *row, Bytes feature, int with_contents) {
    int kind = take_list(&feature);
    if (kind < 0) return 0;
    if (kind == NO_KIND) return row->seen |= SEEN_NO_KIND, 1;
    int64_t count = kind == BYTES ? 0 : count_numbers(&feature, kind);
    for (Bytes value; kind == BYTES && take_field(&feature, 0x0A, &value); count++)
        if (with_contents) add_bytes(row, value);
        else row->seen |= NOT_TEXT | NOT_IMAGE;
    row->examples++, row->seen |= 1 << (kind - 1);
    note(row, COUNT, count);
    return kind == BYTES ? feature.at == feature.end : count >= 0;
}

static int has_name(const Table *table, const Row *row, Bytes name) {
    const uint8_t *known = table->base + row->name_at;
    return row->name_at && same((Bytes){known, known + row->name_length}, name);
}

/* Finds a name's row, or an unused one. That has `name_at` 0, since no name starts a frame.
 * Writers tend to keep one order of features, which saves the hashing. */
static Row *row_of(Table *table, Bytes name) {
    size_t mask = table->room - 1;
    Row *row = &table->rows[table->last->next & mask];
    if (!has_name(table, row, name)) {
        uint64_t hash = hash_of_name(name);
        do row = &table->rows[hash++ & mask];
        while (row->name_at && !has_name(table, row, name));
        table->last->next = row - table->rows;
    }
    return table->last = row;
}

static int take_varint(Bytes *from, int longest, uint64_t *value) {
    *value = 0;
    for (int i = 0; i < longest && from->at != from->end; i++) {
        *value |= (uint64_t)(*from->at & 0x7F) << 7 * i;
        if (*from->at++ < 0x80) return 1;
    }
    return 0;
}

/* Passes a field that an Example lacks, such as the feature lists of a SequenceExample. */
static int skip_foreign_field(Bytes *from) {
    uint64_t tag, length;
    if (!take_varint(from, 4, &tag) || tag < 8 || tag == 0x0A) return 0;
    switch (tag & 7) {
    case 0: return take_varint(from, 9, &length);
    case 1: length = 8; break;
    case 5: length = 4; break;
    case 2: if (take_varint(from, 4, &length)) break; /* fall through */
    default: return 0;
    }
    return length <= (uint64_t)(from->end - from->at) && (from->at += length);
}

static Outcome add_example(Table *table, Bytes example, int64_t record) {
    Bytes features = {example.at, example.at}, name, feature;
    take_field(&example, 0x0A, &features);
    table->foreign += example.at != example.end;
    while (example.at != example.end)
        if (!skip_foreign_field(&example)) return UNUSUAL;
    while (features.at != features.end) {
        if (!take_pair(&features, &name, &feature)) return UNUSUAL;
        Row *row = row_of(table, name);
        if (!row->name_at) {
            const int64_t unset = (int64_t)1 << 62;
            if (!is_text(name)) return UNUSUAL;
            if (++table->used > table->room / 2) return FULL;
            *row = (Row){name.at - table->base, name.end - name.at, -1,
                         .least = {unset, unset, unset}};
        }
        if (row->record == record || !add_feature(row, feature, table->with_contents)) return UNUSUAL;
        row->record = record;
    }
    return DONE;
}

INTERNAL PyObject *survey(PyObject *self, PyObject *args) {
    BUFFER data = {0}, offsets = {0}, rows = {0};
    int with_contents;
    if (!PyArg_ParseTuple(args, "py*y*w*", &with_contents, &data, &offsets, &rows)) return NULL;
    REQUIRE(CUTS(offsets, BETWEEN(offsets), data.len, FRAMING));
    Table table = {data.buf, rows.buf, rows.buf, rows.len / sizeof(Row), 0, 0, with_contents};
    REQUIRE(table.room && !(table.room & (table.room - 1)));
    const int64_t *bounds = offsets.buf;
    Outcome outcome = DONE;
    Py_ssize_t done = 0, count = BETWEEN(offsets);
    Py_BEGIN_ALLOW_THREADS
    for (; done < count; done++) {
        if (done + AHEAD < count) __builtin_prefetch(table.base + bounds[done + AHEAD] + HEADER);
        Bytes payload = {table.base + bounds[done] + HEADER, table.base + bounds[done + 1] - 4};
        if ((outcome = add_example(&table, payload, done)) != DONE) break;
    }
    Py_END_ALLOW_THREADS
    return Py_BuildValue("inL", outcome, done, (long long)table.foreign);
}
