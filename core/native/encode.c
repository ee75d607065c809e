/* Columns as tf.train.Examples. */
#include "kernel.h"

PyMethodDef encode_methods[] = {
    {NULL},
};
