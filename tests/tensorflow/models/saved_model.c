/* Loads the SavedModels in the folder argv[1] as clients do: `dense`, `version_1`, and `damaged`, whose weights are. */
#include "nodes.h"
#include "tensorflow/c/c_api_experimental.h"

static const char *folder;

static TF_Session *load(const char *name, const char *const *tags, int count, TF_Graph *g, TF_Buffer *meta_graph) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  TF_Buffer *config = TF_CreateConfig(0, 1, 2), *run_options = TF_CreateRunOptions(0);
  TF_SessionOptions *options = TF_NewSessionOptions();
  TF_SetConfig(options, config->data, config->length, st);
  MUST();
  TF_Session *session = TF_LoadSessionFromSavedModel(options, meta_graph ? run_options : NULL, path, tags, count, g, meta_graph, st);
  EXPECT(!session == (TF_GetCode(st) != TF_OK));
  TF_DeleteSessionOptions(options);
  TF_DeleteBuffer(config);
  TF_DeleteBuffer(run_options);
  return session;
}

/* The value for a key in a map of a message. */
static Field lookup(Field message, int tag, const char *key) {
  EACH(entry, message, tag) if (is(field(entry, 1), key)) return field(entry, 2);
  EXPECT(!"there is such a key");
}

/* The tensor for an input (1) or an output (2) of a signature. */
static TF_Output tensor_for(TF_Graph *g, Field signature, int tag, const char *key) {
  char name[256];
  snprintf(name, sizeof name, "%.*s", TEXT(field(lookup(signature, tag, key), 1)));
  char *colon = strchr(name, ':');
  *colon = 0;
  EXPECT(find(g, name).oper);
  return nth(find(g, name), atoi(colon + 1));
}

static void serve(const char *name, const char *const *tags, int count, const char *key, TF_Graph *g) {
  TF_Buffer *meta_graph = TF_NewBuffer();
  TF_Session *session = load(name, tags, count, g, meta_graph);
  MUST();
  Field signature = lookup(contents(meta_graph), 5, key);
  TF_Output x = tensor_for(g, signature, 1, "x"), y = tensor_for(g, signature, 2, "y");
  show_shape("x", g, x);
  show_shape("y", g, y);
  fetch(name, session, x, TENSOR(TF_FLOAT, 2, 2, 1, -2, 0.5, 3), y);
  fetch("a node that is added later", session, x, TENSOR(TF_FLOAT, 1, 2, 1, 1), node(g, "Square", "later", y, NONE));
  fetch("without a feed", session, NONE, NULL, y);
  TF_DeviceList *devices = TF_SessionListDevices(session, st);
  printf("devices: %d\n", TF_DeviceListCount(devices));
  TF_DeleteDeviceList(devices);
  EXPECT(!load(name, tags, count, g, NULL));
  code("into a graph that has nodes");
  TF_DeleteBuffer(meta_graph);
  TF_DeleteGraph(g);
  end_session(session);
}

int main(int argc, char **argv) {
  TF_InitMain(argv[0], &argc, &argv);
  start();
  folder = argv[1];
  const char *tags[] = {"serve", "gpu", "serve"};
  TF_Graph *g = TF_NewGraph();
  load("absent", tags, 1, g, NULL);
  code("no folder");
  load("dense", tags, 2, g, NULL);
  code("a tag too many");
  load("dense", NULL, 0, g, NULL);
  code("no tags");
  load("damaged", tags, 1, g, NULL);
  code("damaged weights");
  printf("nodes after the failures: %d\n", graph_size(g));

  serve("dense", tags, 1, "serving_default", g);
  serve("version_1", tags, 1, "predict", TF_NewGraph());
  serve("version_1", tags, 3, "predict", TF_NewGraph());

  if (on_opdock()) {
    EXPECT(!TF_LoadSessionFromSavedModel(NULL, NULL, NULL, NULL, -1, NULL, NULL, st));
    EXPECT(TF_GetCode(st) == TF_INVALID_ARGUMENT);
  }
  return stop();
}
