/* tf.train.Examples as columns. */
#include "kernel.h"

PyMethodDef decode_methods[] = {
    {NULL},
};
