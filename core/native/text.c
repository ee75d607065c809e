/* Text tables. */
#include "kernel.h"

PyMethodDef text_methods[] = {
    {NULL},
};
