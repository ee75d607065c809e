/* Checks JSON and finds its keys, without building its values. Twins: json_syntax.py, key_stats.py. */
#include "kernel.h"

enum { DEEPEST = 64, MOST_DIGITS = 640 }; /* No setting of Python allows fewer digits. */

typedef uint8_t Lanes __attribute__((vector_size(16)));

static int skip(Bytes *s, int byte) { return s->at < s->end && *s->at == byte && ++s->at; }

static int skip_any(Bytes *s, const char *bytes) {
    return s->at < s->end && *s->at && strchr(bytes, *s->at) && ++s->at;
}

static int skip_word(Bytes *s, const char *word) {
    Py_ssize_t length = strlen(word);
    return s->end - s->at >= length && !memcmp(s->at, word, length) && (s->at += length);
}

static void skip_space(Bytes *s) {
    while (skip(s, ' ') || skip(s, '\n') || skip(s, '\t') || skip(s, '\r')) {}
}

static int skip_digits(Bytes *s) {
    const uint8_t *first = s->at;
    while (s->at < s->end && *s->at >= '0' && *s->at <= '9') s->at++;
    return s->at > first;
}

/* Moves to the next quote or backslash, 16 bytes at a time. */
static void skip_letters(Bytes *s) {
    const uint8_t *p = s->at;
    for (Lanes lanes; s->end - p >= 16; p += 16) {
        uint64_t halves[2];
        memcpy(&lanes, p, 16);
        lanes = (Lanes)((lanes == '"') | (lanes == '\\'));
        memcpy(halves, &lanes, 16);
        if (halves[0] | halves[1]) {
            s->at = p + (halves[0] ? __builtin_ctzll(halves[0]) : 64 + __builtin_ctzll(halves[1])) / 8;
            return;
        }
    }
    while (p < s->end && *p != '"' && *p != '\\') p++;
    s->at = p;
}

/* For an escape from \uD800 to \uDFFF: 1 for a pair's first half, and 2 for its second. Else 0. */
static int half_at(const Bytes *s) {
    if (s->end - s->at < 6 || s->at[0] != '\\' || s->at[1] != 'u' || (s->at[2] | 32) != 'd') return 0;
    int digit = s->at[3] | 32;
    return digit < '8' ? 0 : digit < 'c' ? 1 : 2;
}

static int skip_string(Bytes *s) {
    if (!skip(s, '"')) return 0;
    for (int half, is_open = 0; skip_letters(s), half = half_at(s), skip(s, '\\'); is_open = half == 1) {
        if (is_open != (half == 2)) return 0;
        if (skip(s, 'u')) {
            for (int digit = 0; digit < 4; digit++)
                if (!skip_any(s, "0123456789abcdefABCDEF")) return 0;
            if (half == 1 && half_at(s) != 2) return 0;
        } else if (!skip_any(s, "n\"\\/trbf")) return 0;
    }
    return skip(s, '"');
}

static int skip_number(Bytes *s) {
    skip(s, '-');
    const uint8_t *first = s->at;
    if (!skip(s, '0') && !skip_digits(s)) return skip_word(s, "Infinity");
    if (s->at - first > MOST_DIGITS) return 0;
    if (skip(s, '.') && !skip_digits(s)) return 0;
    return !(skip(s, 'e') || skip(s, 'E')) || (skip_any(s, "+-"), skip_digits(s));
}

static int skip_value(Bytes *s, int depth);

static int skip_members(Bytes *s, int closing, int depth) {
    s->at++;
    if (skip_space(s), skip(s, closing)) return 1;
    do {
        if (closing == '}' && !(skip_space(s), skip_string(s) && (skip_space(s), skip(s, ':')))) return 0;
        if (!skip_value(s, depth)) return 0;
    } while (skip_space(s), skip(s, ','));
    return skip(s, closing);
}

static int skip_value(Bytes *s, int depth) {
    if (skip_space(s), s->at == s->end || depth > DEEPEST) return 0;
    switch (*s->at) {
    case '"': return skip_string(s);
    case '{': return skip_members(s, '}', depth + 1);
    case '[': return skip_members(s, ']', depth + 1);
    case 't': return skip_word(s, "true");
    case 'f': return skip_word(s, "false");
    case 'n': return skip_word(s, "null");
    case 'N': return skip_word(s, "NaN");
    default: return skip_number(s);
    }
}

INTERNAL PyObject *find_objects(PyObject *self, PyObject *args) {
    BUFFER data = {0}, offsets = {0}, out = {0};
    if (!PyArg_ParseTuple(args, "y*y*w*", &data, &offsets, &out)) return NULL;
    REQUIRE(CUTS(offsets, out.len, data.len, 0));
    const int64_t *bounds = offsets.buf;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < out.len; i++) {
        Bytes s = {(const uint8_t *)data.buf + bounds[i], (const uint8_t *)data.buf + bounds[i + 1]};
        skip_space(&s);
        int sound = s.at < s.end && *s.at == '{' && skip_value(&s, 0);
        ((uint8_t *)out.buf)[i] = sound && (skip_space(&s), s.at == s.end);
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

/* The rest is for lines that `find_objects` has passed. On others it is safe, but of no use. */

/* The flags of `Held`, and `DEEPEST` of key_stats.py. */
enum { BOOLEAN = 1, INTEGER = 2, LONG = 4, FLOAT = 8, TEXT = 16, LIST = 32, OBJECT = 64, UNFIT = 128 };
enum { UNSIGNED = 512, NEGATIVE = 1024, DEEPEST_KEY = 60 };

/* A row of the hash table. Row 0 is the lines themselves, and the items of a list have the key -1. */
typedef struct {
    int64_t key_at, key_length, parent;
    int64_t object; /* The last of its parent's objects that had it. */
    int64_t next; /* The row that was wanted after this one, the last time. */
    int64_t paths; /* Of a key of the lines: how many rows lie within it. */
    int64_t values, held, items, shortest, longest, nulls;
} Key;

typedef struct {
    const uint8_t *base;
    Key *rows, *last, *column;
    size_t room, used;
    int64_t most_paths;
    Outcome outcome;
    int column_is_full; /* Whether earlier lines have given `column` more than `most_paths`. */
} Keys;

static int is_key(const Keys *keys, const Key *row, int64_t parent, Bytes name, int64_t length) {
    const uint8_t *known = keys->base + row->key_at;
    return row->key_at && row->parent == parent && row->key_length == length &&
           (length < 0 || same((Bytes){known, known + length}, name));
}

/* Finds or makes the row of a key, or of a list's items. Gives NULL where none may be made. */
static Key *key_within(Keys *keys, const Key *outer, Bytes name, int is_item) {
    int64_t parent = outer - keys->rows, length = is_item ? -1 : name.end - name.at;
    size_t mask = keys->room - 1;
    Key *row = &keys->rows[keys->last->next & mask];
    if (parent && keys->column_is_full) return NULL;
    if (is_key(keys, row, parent, name, length)) return keys->last = row;
    uint64_t hash = keyed(hash_of_name(name), parent);
    do row = &keys->rows[hash++ & mask];
    while (row == keys->rows || (row->key_at && !is_key(keys, row, parent, name, length)));
    if (!row->key_at) {
        if (++keys->used > keys->room / 2) return keys->outcome = FULL, NULL;
        *row = (Key){name.at - keys->base, length, parent, .shortest = (int64_t)1 << 62};
        if (parent) keys->column->paths++;
    }
    keys->last->next = row - keys->rows;
    return keys->last = row;
}

static int take_text(Bytes *s) {
    int held = TEXT;
    for (s->at++; skip_letters(s), s->end - s->at >= 2 && *s->at == '\\';) {
        int half = half_at(s);
        s->at += half ? 6 : 2;
        if (half == 1 && half_at(s) == 2) s->at += 6;
        else if (half) held |= UNFIT;
    }
    skip(s, '"');
    return held;
}

static int take_number(Bytes *s) {
    int is_negative = skip(s, '-');
    const uint8_t *first = s->at;
    skip_digits(s);
    if (s->at == first || (s->at < s->end && (*s->at == '.' || (*s->at | 32) == 'e'))) {
        while (s->at < s->end && *s->at > ' ' && *s->at != ',' && (*s->at | 32) != '}') s->at++;
        return FLOAT; /* Also NaN and Infinity. Above, | 32 makes a brace of a bracket. */
    }
    int sign = is_negative && *first != '0' ? NEGATIVE : 0;
    if (s->at - first <= 15) return INTEGER | sign;
    uint64_t size = 0;
    while (first != s->at)
        if (__builtin_mul_overflow(size, 10, &size) || __builtin_add_overflow(size, *first++ - '0', &size))
            return UNFIT;
    if (size >= (1ull << 63) + is_negative) return is_negative ? UNFIT : UNSIGNED;
    return (size <= 1ull << 53 ? INTEGER : LONG) | sign;
}

static void skip_blanks(Bytes *s) {
    while (s->at < s->end && *s->at <= ' ') s->at++;
}

/* Passes a list's items for as long as they are short integers, 16 bytes at a time, and counts them.
 * One by one, tokens would each cost a mispredicted branch. It leaves at least the last item. */
static int64_t skip_integers(Bytes *s, int64_t *held) {
    const uint64_t ones = 0x0101010101010101;
    int64_t count = 0;
    const uint8_t *p = s->at;
    for (Lanes lanes; s->end - p >= 16; p += 16) {
        uint64_t digits[2], commas[2], others[2];
        memcpy(&lanes, p, 16);
        Lanes is_digit = (Lanes)(lanes - '0' <= 9), is_comma = (Lanes)(lanes == ',');
        Lanes is_other = ~(is_digit | is_comma | (Lanes)((lanes == ' ') | (lanes == '-')));
        memcpy(digits, &is_digit, 16), memcpy(commas, &is_comma, 16), memcpy(others, &is_other, 16);
        if (others[0] | others[1] || !~digits[0] || !~digits[1]) break;
        count += ((commas[0] & ones) + (commas[1] & ones)) * ones >> 56;
    }
    if (!count) return 0;
    while (p[-1] != ',') p--;
    for (const uint8_t *minus = s->at; !(*held & NEGATIVE) && (minus = memchr(minus, '-', p - minus));)
        if (*++minus != '0') *held |= NEGATIVE;
    s->at = p;
    return count;
}

static int add_members(Keys *keys, Key *row, Bytes *s, int depth);
static int add_items(Keys *keys, Key *row, Bytes *s, int depth);

/* Each of these three returns 0 if the line is unusual, or the table is full. */
static inline int add_value(Keys *keys, Key *row, Bytes *s, int depth) {
    if (!row) return keys->outcome == DONE && skip_value(s, depth);
    if (skip_blanks(s), s->at == s->end || depth > DEEPEST_KEY) return 0;
    if (*s->at == 'n') return row->nulls++, skip_word(s, "null");
    row->values++;
    switch (*s->at) {
    case '{': return row->held |= OBJECT, add_members(keys, row, s, depth + 1);
    case '[': return row->held |= LIST, add_items(keys, row, s, depth + 1);
    case '"': return row->held |= take_text(s);
    case 't': return row->held |= BOOLEAN, skip_word(s, "true");
    case 'f': return row->held |= BOOLEAN, skip_word(s, "false");
    default: return row->held |= take_number(s);
    }
}

static int add_members(Keys *keys, Key *row, Bytes *s, int depth) {
    s->at++;
    while (skip_blanks(s), s->at < s->end && *s->at == '"') {
        Bytes name = {s->at + 1};
        take_text(s);
        name.end = s->at - 1;
        if (skip_blanks(s), name.end < name.at || !skip(s, ':')) return 0;
        Key *member = key_within(keys, row, name, 0);
        if (member && member->object == row->values) return 0; /* Only the last of the two counts. */
        if (member) member->object = row->values;
        if (member && row == keys->rows)
            keys->column = member, keys->column_is_full = member->paths > keys->most_paths;
        if (!add_value(keys, member, s, depth)) return 0;
        skip_blanks(s), skip(s, ',');
    }
    return skip(s, '}');
}

static int add_items(Keys *keys, Key *row, Bytes *s, int depth) {
    int64_t length = 0;
    s->at++;
    if (skip_blanks(s), !skip(s, ']')) {
        Key *item = key_within(keys, row, (Bytes){s->at, s->at}, 1);
        if (item && (length = skip_integers(s, &item->held))) item->values += length, item->held |= INTEGER;
        do {
            if (length++, !add_value(keys, item, s, depth)) return 0;
        } while (skip(s, ',') || (skip_blanks(s), skip(s, ',')));
        if (!skip(s, ']')) return 0;
    }
    row->items += length;
    if (length < row->shortest) row->shortest = length;
    if (length > row->longest) row->longest = length;
    return 1;
}

INTERNAL PyObject *survey_keys(PyObject *self, PyObject *args) {
    BUFFER data = {0}, offsets = {0}, rows = {0};
    Py_ssize_t most_paths, done = 0;
    if (!PyArg_ParseTuple(args, "ny*y*w*", &most_paths, &data, &offsets, &rows)) return NULL;
    REQUIRE(CUTS(offsets, BETWEEN(offsets), data.len, 0));
    Keys keys = {data.buf, rows.buf, rows.buf, NULL, rows.len / sizeof(Key), 0, most_paths, DONE};
    REQUIRE(keys.room >= 4 && !(keys.room & (keys.room - 1)));
    const int64_t *bounds = offsets.buf;
    Py_BEGIN_ALLOW_THREADS
    for (; done < BETWEEN(offsets); done++) {
        Bytes s = {keys.base + bounds[done], keys.base + bounds[done + 1]};
        if (skip_blanks(&s), s.at < s.end && *s.at == '{' && add_value(&keys, keys.rows, &s, 0)) continue;
        if (keys.outcome == DONE) keys.outcome = UNUSUAL;
        break;
    }
    Py_END_ALLOW_THREADS
    return Py_BuildValue("in", keys.outcome, done);
}
