/* Makes the functions of the other files into the module preshuffle.kernel._compiled. */
#include "kernel.h"

typedef PyObject *Method(PyObject *self, PyObject *args);
INTERNAL Method outline, gather_values, list_payloads, put_feature, find_feature, survey,
    hash_frames, crc32c, scan, frame, gather, hash_texts, permute, split_rows, count_lines,
    classify_cells, add_number_hashes, add_byte_hashes, find_objects, read_runs, take_values,
    hash_lists, take_bits, take_offsets, take_stretches, measure_texts, measure_deltas, sum_weights,
    best_fit, cut_batches, separate, survey_keys, locate, hash_keyed, find_steps, descend;
INTERNAL Method find_cells, tally_cells, parse_cells, copy_cells, add_number_prints, add_byte_prints;
INTERNAL void prepare_crc(void);

INTERNAL int ascend(const int64_t *offsets, Py_ssize_t count, int64_t size, int64_t least) {
    if (count < 0) return 0;
    uint64_t signs = offsets[0]; /* Without a branch, so that the compiler can vectorise. */
    for (Py_ssize_t i = 0; i < count; i++) {
        uint64_t stop = offsets[i + 1], length = stop - offsets[i];
        signs |= stop | length | (length - least);
    }
    return !(signs >> 63) && offsets[count] <= size;
}

#define METHOD(name, signature) {#name, name, METH_VARARGS, #name signature}

static PyMethodDef methods[] = {
    METHOD(outline, "(records, names, table, unlisted) -> usual"),
    METHOD(gather_values, "(records, starts, lengths, kind, total) -> list or bytearray"),
    METHOD(list_payloads, "(data, offsets) -> list"),
    METHOD(put_feature, "(key, tag, omit_empty, rows, data, offsets, cursors, out)"),
    METHOD(find_feature, "(data, offsets, starts, lengths, name)"),
    METHOD(survey, "(with_contents, data, offsets, table) -> (outcome, done, foreign)"),
    METHOD(hash_frames, "(data, offsets, salts), in place"),
    METHOD(crc32c, "(data, crc) -> crc"),
    METHOD(scan, "(data, ends, limit) -> (count, fault)"),
    METHOD(frame, "(data, offsets, out)"),
    METHOD(gather, "(addresses, offsets, out) -> false on SIGBUS"),
    METHOD(read_runs, "(descriptor, runs, out) -> how many were read"),
    METHOD(locate, "(capsules, path, out)"),
    METHOD(take_values, "(sources, picks, width, out)"),
    METHOD(take_bits, "(sources, picks, out)"),
    METHOD(take_offsets, "(sources, picks, valid, offsets, firsts) -> the last offset"),
    METHOD(take_stretches, "(sources, firsts, offsets, unit, out)"),
    METHOD(hash_keyed, "(keys, values, out)"),
    METHOD(hash_texts, "(data, offsets, out)"),
    METHOD(add_number_hashes, "(numbers, key, sums)"),
    METHOD(add_byte_hashes, "(data, offsets, key, sums)"),
    METHOD(hash_lists, "(items, offsets, hashed, out)"),
    METHOD(add_number_prints, "(numbers, kind, offsets or nothing, keys, places, sums)"),
    METHOD(add_byte_prints, "(data, offsets, keys, places, sums)"),
    METHOD(find_objects, "(data, offsets, found)"),
    METHOD(survey_keys, "(most_paths, data, offsets, table) -> (outcome, done)"),
    METHOD(permute, "(indices, sizes, keys, out)"),
    METHOD(find_steps, "(runs, start, columns, numbers, steps), the numbers become seats"),
    METHOD(descend, "(keys, counts, targets, width, by_time, out)"),
    METHOD(split_rows, "(data, ends, widths, delimiter, quote, padded, final) -> count"),
    METHOD(measure_texts, "(page, lengths)"),
    METHOD(measure_deltas, "(page, lengths) -> where they end"),
    METHOD(sum_weights, "(runs, bits, weights, stops, sums)"),
    METHOD(count_lines, "(data) -> how many end in it"),
    METHOD(classify_cells, "(data, offsets, kinds)"),
    METHOD(find_cells, "(data, offsets, delimiter, quote, starts)"),
    METHOD(tally_cells, "(data, starts, width, quote, columns, in_words, longest, counts, firsts)"),
    METHOD(parse_cells, "(data, starts, width, quote, columns, as_floats, values, valid, parsed)"),
    METHOD(copy_cells, "(data, starts, width, quote, columns, rooms, offsets, out)"),
    METHOD(best_fit, "(lengths, groups, limit, rows)"),
    METHOD(cut_batches, "(lengths, groups, limit, batches)"),
    METHOD(separate, "(values, batches, starts, stops, ends, visits, who) -> a stuck seat or -1"),
    {NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_compiled", .m_methods = methods};

PyMODINIT_FUNC PyInit__compiled(void) {
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("sse4.2")) {
        PyErr_SetString(PyExc_ImportError, "this processor has no CRC32C instruction");
        return NULL;
    }
#endif
    prepare_crc();
    return PyModule_Create(&definition);
}
