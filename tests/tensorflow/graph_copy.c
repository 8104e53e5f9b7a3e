/* Imports each GraphDef file that is named, and writes the graph's own GraphDef over it. */
#include "nodes.h"

int main(int argc, char **argv) {
  start();
  for (int i = 1; i < argc; i++) {
    static char bytes[1 << 20];
    FILE *file = fopen(argv[i], "rb");
    EXPECT(file);
    TF_Buffer original = {bytes, fread(bytes, 1, sizeof bytes, file), NULL};
    EXPECT(feof(file));

    TF_Graph *g = TF_NewGraph();
    TF_ImportGraphDefOptions *options = TF_NewImportGraphDefOptions();
    TF_GraphImportGraphDef(g, &original, options, st); MUST();
    TF_Buffer *copy = exported(g);
    EXPECT((file = freopen(argv[i], "wb", file)) && fwrite(copy->data, copy->length, 1, file) && fclose(file) == 0);
    TF_DeleteBuffer(copy);
    TF_DeleteImportGraphDefOptions(options);
    TF_DeleteGraph(g);
  }
  return stop();
}
