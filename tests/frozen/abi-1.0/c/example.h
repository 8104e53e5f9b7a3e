// What the files of the example plugin offer to its entry point.

#ifndef EXAMPLE_H
#define EXAMPLE_H

#include "opdock_plugin.h"

OpdockCode example_add_hard_swish(OpdockRegistrar *registrar);
OpdockCode example_add_scratch(OpdockRegistrar *registrar);

#endif
