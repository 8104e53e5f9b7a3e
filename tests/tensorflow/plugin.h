/* TensorFlow's headers for a kernel plugin in C. ops.h declares only the struct tags, which is not enough for C. */
typedef struct TF_DimensionHandle TF_DimensionHandle;
typedef struct TF_OpDefinitionBuilder TF_OpDefinitionBuilder;
typedef struct TF_ShapeHandle TF_ShapeHandle;
typedef struct TF_ShapeInferenceContext TF_ShapeInferenceContext;
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"
