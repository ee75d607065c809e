/* The schema of many tf.train.Examples. */
#include "kernel.h"

PyMethodDef survey_methods[] = {
    {NULL},
};
