/* Makes the functions of the other files into the module preshuffle.kernel._compiled. */
#include "kernel.h"

extern PyMethodDef decode_methods[], encode_methods[], example_methods[], feature_stats_methods[],
    frames_methods[], gather_methods[], hashing_methods[], permutation_methods[], text_methods[];

void prepare_crc(void);

static PyMethodDef *tables[] = {
    decode_methods, encode_methods, example_methods, feature_stats_methods, frames_methods,
    gather_methods, hashing_methods, permutation_methods, text_methods,
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_compiled"};

PyMODINIT_FUNC PyInit__compiled(void) {
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("sse4.2")) {
        PyErr_SetString(PyExc_ImportError, "this processor has no CRC32C instruction");
        return NULL;
    }
#endif
    prepare_crc();
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; module && i < sizeof tables / sizeof *tables; i++)
        if (PyModule_AddFunctions(module, tables[i]) < 0) Py_CLEAR(module);
    return module;
}
