/* Checks the syntax of JSON without building its values. The twin is json_syntax.py. */
#include "kernel.h"

enum { DEEPEST = 64 };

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

static int skip_string(Bytes *s) {
    if (!skip(s, '"')) return 0;
    while (skip_letters(s), skip(s, '\\')) {
        if (skip(s, 'u')) {
            for (int digit = 0; digit < 4; digit++)
                if (!skip_any(s, "0123456789abcdefABCDEF")) return 0;
        } else if (!skip_any(s, "n\"\\/trbf")) return 0;
    }
    return skip(s, '"');
}

static int skip_number(Bytes *s) {
    skip(s, '-');
    if (!skip(s, '0') && !skip_digits(s)) return skip_word(s, "Infinity");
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
