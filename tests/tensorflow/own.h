/* Shared by the programs that use opdock's own header. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "opdock_tensorflow.h"

static TF_Status* status;

#define EXPECT(condition) do { if (!(condition)) { \
  fprintf(stderr, "line %d: not so: %s (status: %s)\n", __LINE__, #condition, TF_Message(status)); exit(1); } } while (0)
