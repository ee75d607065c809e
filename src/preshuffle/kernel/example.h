/* Reads a tf.train.Example in the layout that protobuf libraries write. These functions fail on any
 * other layout, and the Python side then parses the record with protobuf itself. */
#include "kernel.h"

/* If `from` starts with a length-delimited protobuf field that has this one-byte tag, sets `field`
 * to its content and moves `from` past it. Otherwise returns 0 and changes nothing. */
static inline int take_field(Bytes *from, uint8_t tag, Bytes *field) {
    const uint8_t *p = from->at;
    if (p == from->end || *p++ != tag) return 0;
    uint64_t length = 0;
    for (int shift = 0;; shift += 7) {
        if (p == from->end || shift > 28) return 0;
        length |= (uint64_t)(*p & 0x7F) << shift;
        if (!(*p++ & 0x80)) break;
    }
    if (length > (uint64_t)(from->end - p)) return 0;
    *field = (Bytes){p, p + length};
    from->at = p + length;
    return 1;
}

/* Finds the map of features in an Example, or in the context of a SequenceExample. */
static inline int take_features(Bytes example, Bytes *features) {
    Bytes feature_lists;
    if (!take_field(&example, 0x0A, features)) return 0;
    take_field(&example, 0x12, &feature_lists);
    return example.at == example.end;
}

/* Whether the bytes are strict UTF-8 without a NUL. */
static inline int is_text(Bytes text) {
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    const uint8_t *p = text.at;
    while (p != text.end) {
        uint64_t word;
        if (text.end - p >= 8) {
            memcpy(&word, p, 8);
            if (!((word | (word - 0x0101010101010101)) & 0x8080808080808080)) {
                p += 8;
                continue;
            }
        }
        uint32_t code = *p++;
        if (code && code < 0x80) continue;
        if (code < 0xC0 || code > 0xF4) return 0;
        int more = 1 + (code >= 0xE0) + (code >= 0xF0);
        if (text.end - p < more) return 0;
        code &= 0x3F >> more;
        for (int i = 0; i < more; i++, p++) {
            if ((*p & 0xC0) != 0x80) return 0;
            code = code << 6 | (*p & 0x3F);
        }
        if (code < least[more] || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) return 0;
    }
    return 1;
}

/* Takes the next name and Feature from a map of features, and does not look at the name. */
static inline int take_pair(Bytes *features, Bytes *name, Bytes *feature) {
    Bytes entry;
    return take_field(features, 0x0A, &entry) && take_field(&entry, 0x0A, name) &&
           take_field(&entry, 0x12, feature) && entry.at == entry.end;
}

/* The same, if the name is UTF-8, as protobuf wants it to be. */
static inline int take_entry(Bytes *features, Bytes *name, Bytes *feature) {
    return take_pair(features, name, feature) && is_text(*name);
}

/* A Feature's kinds, by their field numbers. */
enum { NO_KIND, BYTES, FLOAT, INT64 };

/* Narrows a Feature to its list of values. Returns its kind, or -1. */
static inline int take_list(Bytes *feature) {
    Bytes rest = *feature;
    if (rest.at == rest.end) return NO_KIND;
    int kind = *rest.at >> 3;
    if (kind < BYTES || kind > INT64 || !take_field(&rest, kind << 3 | 2, feature)) return -1;
    return rest.at == rest.end ? kind : -1;
}

/* Narrows a list of floats or integers to its packed values. Returns their number, or -1. */
static inline int64_t count_numbers(Bytes *list, int kind) {
    Bytes rest = *list;
    take_field(&rest, 0x0A, list);
    if (rest.at != rest.end) return -1;
    int64_t size = list->end - list->at, count = 0, pending = 0;
    if (kind == FLOAT) return size % 4 ? -1 : size / 4;
    const uint8_t *p = list->at;
    /* A number ends in a byte without the top bit, after at most 9 with it. These are `pending`. */
    for (uint64_t word; list->end - p >= 8; p += 8) {
        memcpy(&word, p, 8);
        uint64_t ends = ~word & 0x8080808080808080;
        pending += ends ? __builtin_ctzll(ends) / 8 : 8;
        if (pending >= 10) return -1;
        if (ends) pending = __builtin_clzll(ends) / 8;
        count += (ends >> 7) * 0x0101010101010101 >> 56;
    }
    for (; p != list->end && pending < 10; p++)
        count += *p < 0x80, pending = *p < 0x80 ? 0 : pending + 1;
    return pending ? -1 : count;
}
