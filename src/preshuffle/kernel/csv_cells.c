/* Reads the cells of CSV where they lie in its text. See csv_cells.py. */
#include "kernel.h"
#include "text.h"

/* Columns are read in turn, since the cells of one are alike, but this many rows at a time, so that
 * the text is still in the cache for the next. */
enum { TILE = 128 };

/* Some columns of the table that `find_cells` has filled. */
typedef struct {
    Py_buffer data, starts, columns;
    Py_ssize_t width, rows, count;
    int quote;
} Table;

static void release(Table *t) {
    PyBuffer_Release(&t->data), PyBuffer_Release(&t->starts), PyBuffer_Release(&t->columns);
}

#define TABLE __attribute__((cleanup(release))) Table
#define TABLE_FORMAT "y*y*niy*"
#define TABLE_FIELDS(t) &t.data, &t.starts, &t.width, &t.quote, &t.columns

static int is_sound(Table *t) {
    if (t->width < 1 || t->width > INT32_MAX || t->data.len > INT32_MAX) return 0;
    t->rows = t->starts.len / 4 / (t->width + 1), t->count = t->columns.len / 8;
    for (Py_ssize_t i = 0; i < t->count; i++)
        if (((const uint64_t *)t->columns.buf)[i] >= (uint64_t)t->width) return 0;
    return 1;
}

/* One column. It is copied to the stack, where no store of a byte can seem to change it. */
typedef struct { Bytes text; const uint32_t *starts; Py_ssize_t stride; int quote; } Column;

static Column column_of(const Table *t, Py_ssize_t i) {
    const uint8_t *base = t->data.buf;
    const uint32_t *starts = (const uint32_t *)t->starts.buf + ((const int64_t *)t->columns.buf)[i];
    return (Column){{base, base + t->data.len}, starts, t->width + 1, t->quote};
}

/* Without the quotes around it. */
static inline Bytes cell_at(Column c, Py_ssize_t row) {
    uint32_t start = c.starts[row * c.stride], stop = c.starts[row * c.stride + 1] - 1;
    if (start >= stop || stop > c.text.end - c.text.at) return (Bytes){c.text.at, c.text.at};
    int is_quoted = c.text.at[start] == c.quote && stop - start > 1;
    return (Bytes){c.text.at + start + is_quoted, c.text.at + stop - is_quoted};
}

/* Plain numbers, such as -12.50, which is -1250 with two decimals. Any other cell is UNKNOWN. */
typedef struct { uint64_t kinds[TILE], digits[TILE], decimals[TILE], minus[TILE]; } Numbers;

enum { UNKNOWN = KINDS };

/* Reads the cells of up to eight bytes. It takes no branch, so the compiler does several at once. */
WIDE static void read_short(Column c, Py_ssize_t top, int count, Numbers *restrict out) {
    const uint64_t ones = 0x0101010101010101, quote = c.quote;
    uint64_t words[TILE], lengths[TILE];
    for (int i = 0; i < count; i++) {
        const uint32_t *start = c.starts + (top + i) * c.stride;
        lengths[i] = start[1] - start[0] - 1;
        if (start[0] + 8ll <= c.text.end - c.text.at) memcpy(&words[i], c.text.at + start[0], 8);
        else words[i] = 0, lengths[i] = 9;
    }
    for (int i = 0; i < count; i++) {
        uint64_t quoted = (words[i] & 0xFF) == quote, x = words[i] >> 8 * quoted;
        uint64_t minus = (x & 0xFF) == '-', length = lengths[i] - 2 * quoted - minus;
        x = x >> 8 * minus ^ '0' * ones;
        uint64_t zero_led = !(x & 0xFF);
        x <<= -8 * length & 63; /* Zeros now lead the digits. */
        uint64_t others = ((x + 0x76 * ones) | x) >> 7 & ones, point = others & -others;
        x ^= point * ('.' ^ '0');
        uint64_t has_point = point != 0, decimals = point * 0x0706050403020100 >> 56;
        uint64_t whole = length - decimals - has_point;
        uint64_t is_plain = (lengths[i] - quoted <= 8) & (length - 1 < 8) & (length != has_point);
        is_plain &= (others == point) & !(x & point * 0xFF);
        uint64_t is_three = (decimals == 3) & (whole - 1 < 3) & !zero_led;
        uint64_t kind = is_three ? POINT_THREE : has_point ? POINT : INTEGER;
        kind = zero_led & (whole > 1) ? CODE : kind;
        out->kinds[i] = is_plain ? kind : lengths[i] ? UNKNOWN : MISSING;
        x += 255 * (x & (point - has_point)); /* The digits before the point move up to it. */
        x = (x * (10 << 8 | 1)) >> 8 & 0x00FF00FF00FF00FF;
        x = (x * (100 << 16 | 1)) >> 16 & 0x0000FFFF0000FFFF;
        out->digits[i] = is_plain * ((x * (10000ull << 32 | 1)) >> 32);
        out->decimals[i] = is_plain * decimals, out->minus[i] = is_plain & minus;
    }
}

/* Whether a cell is empty, or a plain number of up to 18 digits. Its kind is only roughly right. */
static inline int read_long(Bytes cell, Numbers *out, int i) {
    uint64_t digits = 0, kind = cell.at == cell.end ? MISSING : INTEGER;
    cell.at += out->minus[i] = kind && *cell.at == '-';
    Py_ssize_t length = cell.end - cell.at;
    if (length > 18) return 0;
    for (; cell.at < cell.end; cell.at++)
        if ((unsigned)(*cell.at - '0') < 10) digits = 10 * digits + *cell.at - '0';
        else if (*cell.at == '.' && kind == INTEGER) kind = POINT, out->decimals[i] = cell.end - cell.at - 1;
        else return 0;
    out->kinds[i] = kind, out->digits[i] = digits;
    return !kind || length > (kind == POINT);
}

/* NA stands for any text that may be a word such as NA or true. */
static inline int kind_in(Bytes cell, const uint8_t *in_words, int longest) {
    if (cell.at == cell.end) return MISSING;
    int kind = *cell.at > '9' ? TEXT : kind_of(cell);
    if (kind != TEXT) return kind & ZERO_LED ? CODE : kind;
    return in_words[*cell.at] && in_words[cell.end[-1]] && cell.end - cell.at <= longest ? NA : TEXT;
}

WIDE static void tally_some(
    Column c, Py_ssize_t top, int count, const uint8_t *in_words, int longest, int64_t *counts, int64_t *firsts) {
    Numbers n;
    uint8_t kinds[TILE];
    uint32_t seen = 0, has_text = counts[TEXT] != 0;
    if (counts[NA]) return;
    if (!has_text) read_short(c, top, count, &n);
    for (int i = 0; i < count; i++) kinds[i] = has_text ? UNKNOWN : n.kinds[i];
    if (count > 0 && memchr(kinds, UNKNOWN, count))
        for (int i = 0; i < count; i++)
            if (kinds[i] == UNKNOWN) kinds[i] = kind_in(cell_at(c, top + i), in_words, longest);
    for (int i = 0; i < count; i++) seen |= 1 << kinds[i];
    for (; seen; seen &= seen - 1) {
        uint8_t kind = __builtin_ctz(seen), alike = 0;
        for (int i = 0; i < count; i++) alike += kinds[i] == kind;
        if (!counts[kind]) firsts[kind] = top + ((uint8_t *)memchr(kinds, kind, count) - kinds);
        counts[kind] += alike;
    }
}

INTERNAL PyObject *tally_cells(PyObject *self, PyObject *args) {
    TABLE t = {0};
    BUFFER in_words = {0}, counts = {0}, firsts = {0};
    int longest;
    if (!PyArg_ParseTuple(args, TABLE_FORMAT "y*iw*w*", TABLE_FIELDS(t), &in_words, &longest, &counts, &firsts))
        return NULL;
    REQUIRE(is_sound(&t) && in_words.len == 256 && counts.len == 8 * KINDS * t.count && firsts.len == counts.len);
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t top = 0; top < t.rows; top += TILE)
        for (Py_ssize_t i = 0; i < t.count; i++)
            tally_some(column_of(&t, i), top, Py_MIN(TILE, t.rows - top), in_words.buf, longest,
                (int64_t *)counts.buf + i * KINDS, (int64_t *)firsts.buf + i * KINDS);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

/* Returns 0 at a cell that is neither empty nor a plain number of this type. */
WIDE static int parse_some(Column c, Py_ssize_t top, int count, int as_floats, uint64_t *out, uint8_t *valid) {
    static const double tens[] = {
        1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17};
    Numbers n;
    read_short(c, top, count, &n);
    uint64_t has_long = 0, is_unfit = 0;
    for (int i = 0; i < count; i++) has_long |= n.kinds[i] == UNKNOWN;
    for (int i = 0; has_long && i < count; i++)
        if (n.kinds[i] == UNKNOWN && !read_long(cell_at(c, top + i), &n, i)) return 0;
    for (int i = 0; i < count; i++) {
        is_unfit |= as_floats ? n.digits[i] >> 53 : n.kinds[i] == POINT || n.decimals[i];
        valid[i] = n.kinds[i] != MISSING;
    }
    for (int i = 0; !as_floats && i < count; i++) out[i] = (n.digits[i] ^ -n.minus[i]) + n.minus[i];
    for (int i = 0; as_floats && i < count; i++) {
        double size = (int64_t)n.digits[i] / tens[n.decimals[i]]; /* Both are exact, so it is the nearest. */
        memcpy(out + i, &size, 8);
        out[i] |= n.minus[i] << 63;
    }
    return !is_unfit;
}

INTERNAL PyObject *parse_cells(PyObject *self, PyObject *args) {
    TABLE t = {0};
    BUFFER values = {0}, valid = {0}, parsed = {0};
    int as_floats;
    if (!PyArg_ParseTuple(args, TABLE_FORMAT "pw*w*w*", TABLE_FIELDS(t), &as_floats, &values, &valid, &parsed))
        return NULL;
    REQUIRE(is_sound(&t) && valid.len == t.count * t.rows && values.len == 8 * valid.len && parsed.len == t.count);
    uint8_t *is_parsed = memset(parsed.buf, 1, t.count);
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t top = 0; top < t.rows; top += TILE)
        for (Py_ssize_t i = 0, bottom = Py_MIN(top + TILE, t.rows); i < t.count; i++)
            is_parsed[i] = is_parsed[i] && parse_some(column_of(&t, i), top, bottom - top, as_floats,
                (uint64_t *)values.buf + i * t.rows + top, (uint8_t *)valid.buf + i * t.rows + top);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

/* Copies a cell with one quote for each pair, if it was in quotes, and gives the end of the copy. */
static inline uint8_t *copy_cell(Column c, Bytes cell, uint8_t *to, const uint8_t *writable_end) {
    Py_ssize_t length = cell.end - cell.at;
    if (length <= 32 && c.text.end - cell.at > 32 && writable_end - to >= 32) {
        memcpy(to, cell.at, 32);
        uint64_t quotes = bits_of(cell.at, c.quote) | bits_of(cell.at + 16, c.quote) << 16;
        if (!(quotes & ((1ull << length) - 1))) return to + length;
    }
    int is_quoted = cell.at != c.text.at && cell.at[-1] == c.quote;
    for (const uint8_t *pair; is_quoted && (pair = memchr(cell.at, c.quote, cell.end - cell.at));) {
        memcpy(to, cell.at, pair + 1 - cell.at);
        to += pair + 1 - cell.at, cell.at = Py_MIN(pair + 2, cell.end);
    }
    memcpy(to, cell.at, cell.end - cell.at);
    return to + (cell.end - cell.at);
}

INTERNAL PyObject *copy_cells(PyObject *self, PyObject *args) {
    TABLE t = {0};
    BUFFER rooms = {0}, offsets = {0}, out = {0};
    if (!PyArg_ParseTuple(args, TABLE_FORMAT "y*w*w*", TABLE_FIELDS(t), &rooms, &offsets, &out)) return NULL;
    REQUIRE(is_sound(&t) && CUTS(rooms, t.count, out.len, 0) && offsets.len == 4 * t.count * (t.rows + 1));
    const int64_t *room = rooms.buf;
    int has_room = 1;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < t.count; i++) ((uint32_t *)offsets.buf)[i * (t.rows + 1)] = 0;
    for (Py_ssize_t top = 0; top < t.rows; top += TILE)
        for (Py_ssize_t i = 0, bottom = Py_MIN(top + TILE, t.rows); i < t.count && has_room; i++) {
            Column c = column_of(&t, i);
            uint32_t *offset = (uint32_t *)offsets.buf + i * (t.rows + 1);
            uint8_t *first = (uint8_t *)out.buf + room[i], *end = (uint8_t *)out.buf + room[i + 1];
            uint8_t *to = first + offset[top];
            for (Py_ssize_t row = top; row < bottom; row++) {
                Bytes cell = cell_at(c, row);
                if (!(has_room = cell.end - cell.at <= end - to)) break;
                offset[row + 1] = (to = copy_cell(c, cell, to, end)) - first;
            }
        }
    Py_END_ALLOW_THREADS
    REQUIRE(has_room);
    Py_RETURN_NONE;
}
