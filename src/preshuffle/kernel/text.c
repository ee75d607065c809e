/* Text as rows and cells, for inputs/ and tables/. The twin is text.py. */
#include "kernel.h"
#include "text.h"

/* ---- Rows ---- */

enum { STRAY = -1, FAR = 4096 };

static int ends_line(uint8_t c) { return c == '\n' || c == '\r'; }

/* Moves from an opening quote past its closing one, or to the end if there is none. */
static int skip_quoted(const uint8_t **at, const uint8_t *end, int quote) {
    for (const uint8_t *p = *at + 1; (p = memchr(p, quote, end - p)); p += 2)
        if (p + 1 == end || p[1] != quote) return *at = p + 1, 1;
    return *at = end, 0;
}

static inline uint64_t bits_of_64(const uint8_t *p, int byte) {
    return bits_of(p, byte) | bits_of(p + 16, byte) << 16 | bits_of(p + 32, byte) << 32 | bits_of(p + 48, byte) << 48;
}

/* Where a row's cells after its first are to be noted, as offsets from `base`. */
typedef struct { const uint8_t *base; uint32_t *at; int32_t room; } Starts;

/* Does what `skip_row` does, 64 bytes at a time, if every quote opens or closes a cell or is one of a
 * pair within it. For any other row, and near the end of the data, it gives 0. */
static inline __attribute__((always_inline)) int32_t skip_usual_row(
    const uint8_t **at, const uint8_t *end, int delimiter, int quote, Starts starts) {
    int32_t cells = 0;
    uint64_t was_inside = 0, may_open = 1, has_closed = 0;
    for (const uint8_t *p = *at; end - p >= 64; p += 64) {
        uint64_t quotes = bits_of_64(p, quote), marks = bits_of_64(p, delimiter), inside = quotes;
        uint64_t line_ends = bits_of_64(p, '\n') | bits_of_64(p, '\r');
        for (int shift = 1; shift < 64; shift *= 2) inside ^= inside << shift;
        inside ^= was_inside, marks &= ~inside, line_ends &= ~inside;
        uint64_t closing = quotes & ~inside, own = (line_ends - 1) & ~line_ends;
        uint64_t wrong = quotes & inside & ~((marks | closing) << 1 | may_open);
        wrong |= (closing << 1 | has_closed) & ~(marks | line_ends | quotes);
        if (wrong & own) return 0;
        was_inside = -(inside >> 63), may_open = (marks | closing) >> 63, has_closed = closing >> 63;
        int count = __builtin_popcountll(marks &= own);
        if (starts.at && cells + count + 12 > starts.room) return 0;
        for (int done = 0; starts.at && done < count;) /* Some too many cost less than a branch on each. */
            for (int i = 0; i < 12; i++, marks &= marks - 1)
                starts.at[cells + done++] = p + 1 - starts.base + __builtin_ctzll(marks | 1ull << 63);
        cells += count;
        if (line_ends) return *at = p + __builtin_ctzll(line_ends), cells + 1;
    }
    return 0;
}

/* Looks at a stretch at a time, since a file may have no line feed at all. */
static const uint8_t *find_line_end(const uint8_t *p, const uint8_t *end) {
    for (size_t n; (n = end - p < FAR ? end - p : FAR); p += n) {
        const uint8_t *feed = memchr(p, '\n', n), *back = memchr(p, '\r', feed ? feed - p : n);
        if (back || feed) return back ? back : feed;
    }
    return end;
}

/* Moves to the line end of a row and gives its number of cells, or STRAY. */
static inline __attribute__((always_inline)) int32_t skip_row(
    const uint8_t **at, const uint8_t *end, int delimiter, int quote, int padded, Starts starts) {
    const uint8_t *p = *at;
    if (delimiter > 0xFF && quote > 0xFF) return *at = find_line_end(p, end), 1;
    int32_t cells = padded ? 0 : skip_usual_row(at, end, delimiter, quote, starts);
    if (cells) return cells;
    for (cells = 1;; p++, cells++) {
        while (padded && p < end && *p == ' ' && delimiter != ' ') p++;
        if (p < end && *p == quote) {
            int closed = skip_quoted(&p, end, quote);
            while (padded && p < end && *p == ' ' && delimiter != ' ') p++;
            if (!closed || (p < end && *p != delimiter && !ends_line(*p))) return *at = p, STRAY;
        }
        while (p < end && *p != delimiter && !ends_line(*p)) p++;
        if (p == end || *p != delimiter) return *at = p, cells;
        if (cells <= starts.room) starts.at[cells - 1] = p + 1 - starts.base;
    }
}

INTERNAL PyObject *split_rows(PyObject *self, PyObject *args) {
    BUFFER data = {0}, ends = {0}, widths = {0};
    int delimiter, quote, padded, final;
    if (!PyArg_ParseTuple(args, "y*w*w*iipp", &data, &ends, &widths, &delimiter, &quote, &padded, &final))
        return NULL;
    REQUIRE(widths.len / 4 == ends.len / 8);
    const uint8_t *base = data.buf, *end = base + data.len, *row = base;
    Py_ssize_t count = 0;
    Py_BEGIN_ALLOW_THREADS
    for (int ran_far = 0; row < end && count < ends.len / 8 && !ran_far;) {
        const uint8_t *p = row, *first = row;
        int32_t width = skip_row(&p, end, delimiter, quote, padded, (Starts){0});
        if (p == end && !final) break;
        ran_far = width == STRAY && p - row > FAR;
        if (width == STRAY)
            for (p = row; p < end && !ends_line(*p);) p++;
        while (first < p && (*first == ' ' || *first == '\t' || *first == delimiter)) first++;
        if (first == p) width = 0;
        if (!final && (p == end || (p + 1 == end && *p == '\r'))) break;
        if (p < end) p += 1 + (*p == '\r' && p + 1 < end && p[1] == '\n');
        ((int64_t *)ends.buf)[count] = (row = p) - base;
        ((int32_t *)widths.buf)[count++] = width;
    }
    Py_END_ALLOW_THREADS
    return PyLong_FromSsize_t(count);
}

INTERNAL PyObject *find_cells(PyObject *self, PyObject *args) {
    BUFFER data = {0}, offsets = {0}, starts = {0};
    int delimiter, quote, are_even = 1;
    if (!PyArg_ParseTuple(args, "y*y*iiw*", &data, &offsets, &delimiter, &quote, &starts)) return NULL;
    Py_ssize_t rows = BETWEEN(offsets), stride = rows > 0 ? starts.len / 4 / rows : 2;
    REQUIRE(CUTS(offsets, rows, data.len, 0) && data.len <= INT32_MAX && stride > 1);
    const uint8_t *base = data.buf;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < rows && are_even; i++) {
        uint32_t *row = (uint32_t *)starts.buf + i * stride;
        const uint8_t *p = base + (row[0] = ((const int64_t *)offsets.buf)[i]);
        Starts later = {base, row + 1, Py_MIN((rows - i) * stride - 1, INT32_MAX)};
        are_even = skip_row(&p, base + data.len, delimiter, quote, 0, later) == stride - 1;
        row[stride - 1] = p + 1 - base;
    }
    Py_END_ALLOW_THREADS
    REQUIRE(are_even);
    Py_RETURN_NONE;
}

INTERNAL PyObject *count_lines(PyObject *self, PyObject *args) {
    BUFFER data = {0};
    if (!PyArg_ParseTuple(args, "y*", &data)) return NULL;
    const uint8_t *p = data.buf;
    Py_ssize_t count = 0, at = 0;
    Py_BEGIN_ALLOW_THREADS
    for (; at + 128 < data.len; at += 128) { /* Summing in a byte lets the compiler vectorise. */
        uint8_t some = 0;
        for (int i = 0; i < 128; i++) some += (p[at + i] == '\n') | ((p[at + i] == '\r') & (p[at + i + 1] != '\n'));
        count += some;
    }
    for (; at < data.len; at++)
        count += p[at] == '\n' || (p[at] == '\r' && (at + 1 == data.len || p[at + 1] != '\n'));
    Py_END_ALLOW_THREADS
    return PyLong_FromSsize_t(count);
}

/* ---- Kinds of cells ---- */

static Py_ssize_t skip_digits(Bytes *cell) {
    const uint8_t *start = cell->at;
    while (cell->at < cell->end && (unsigned)(*cell->at - '0') < 10) cell->at++;
    return cell->at - start;
}

static int skip_either(Bytes *cell, uint8_t a, uint8_t b) {
    return cell->at < cell->end && (*cell->at == a || *cell->at == b) ? *cell->at++ : 0;
}

static int fits_int64(const uint8_t *digits, Py_ssize_t count, int negative) {
    while (count > 18 && *digits == '0') digits++, count--;
    const char *most = negative ? "9223372036854775808" : "9223372036854775807";
    return count < 19 || (count == 19 && memcmp(digits, most, 19) <= 0);
}

/* What follows the first group of 1,234,567 or 1.234,5, from its second mark on. */
static int kind_of_groups(Bytes cell, int mark) {
    int groups = 1;
    while (skip_either(&cell, mark, mark))
        if (skip_digits(&cell) != 3 || ++groups > 5) return TEXT;
    if (cell.at == cell.end) return mark == '.' ? POINT_GROUPS : COMMA_GROUPS;
    if (!skip_either(&cell, '.', ',') || !skip_digits(&cell) || cell.at != cell.end) return TEXT;
    return mark == '.' ? COMMA : POINT;
}

INTERNAL int kind_of(Bytes cell) {
    while (skip_either(&cell, ' ', '\t')) {}
    while (cell.at < cell.end && (cell.end[-1] == ' ' || cell.end[-1] == '\t')) cell.end--;
    if (cell.at == cell.end) return BLANK;
    int negative = skip_either(&cell, '+', '-') == '-';
    const uint8_t *digits = cell.at;
    Py_ssize_t whole = skip_digits(&cell);
    int zero_led = whole > 1 && *digits == '0' ? ZERO_LED : 0;
    if (whole && cell.at == cell.end)
        return zero_led | (fits_int64(digits, whole, negative) ? INTEGER : HUGE_INTEGER);
    int mark = skip_either(&cell, '.', ',');
    Py_ssize_t fraction = skip_digits(&cell);
    if (!(whole + fraction) || (mark == ',' && !fraction)) return TEXT;
    if (fraction == 3 && whole >= 1 && whole <= 3 && *digits != '0') {
        if (cell.at == cell.end) return mark == '.' ? POINT_THREE : COMMA_THREE;
        if (*cell.at == '.' || *cell.at == ',') return kind_of_groups(cell, mark);
    }
    if (skip_either(&cell, 'e', 'E')) {
        skip_either(&cell, '+', '-');
        if (!skip_digits(&cell)) return TEXT;
    }
    return cell.at != cell.end ? TEXT : zero_led | (!mark ? FLOAT : mark == '.' ? POINT : COMMA);
}

INTERNAL PyObject *classify_cells(PyObject *self, PyObject *args) {
    BUFFER data = {0}, offsets = {0}, kinds = {0};
    if (!PyArg_ParseTuple(args, "y*y*w*", &data, &offsets, &kinds)) return NULL;
    REQUIRE(CUTS(offsets, kinds.len, data.len, 0));
    const uint8_t *base = data.buf;
    const int64_t *bounds = offsets.buf;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < kinds.len; i++)
        ((uint8_t *)kinds.buf)[i] = kind_of((Bytes){base + bounds[i], base + bounds[i + 1]});
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}
