/* What TensorFlow cannot show: our own header, opdock's plugins, logging, and the functions that are not real. */
#include "own.h"

void TF_Log(int level, const char* format, ...);
void TF_VLog(int verbosity, const char* format, ...);
void TF_DVLog(int verbosity, const char* format, ...);
void* TF_NewCheckpointReader(const char*, TF_Status*);
void* TFE_MonitoringGetCellCounter0(void*);
typedef struct { int count; void* fields[8]; } WhileParams;
WhileParams TF_NewWhile(void* graph, void* inputs, int count, TF_Status*);

static TF_Library* load(const char* name) {
  char path[4096];
  snprintf(path, sizeof path, "%s/lib%s.so", getenv("CLIENT_PLUGINS"), name);
  return TF_LoadLibrary(path, status);
}

int main(void) {
  status = TF_NewStatus();
  TF_WritableFileHandle* file;
  TF_NewWritableFile("scratch://a", &file, status);
  EXPECT(TF_GetCode(status) == TF_UNIMPLEMENTED && strstr(TF_Message(status), "scheme 'scratch'"));
  TF_Library* library = load("opdock_example_c");
  EXPECT(library && TF_GetOpList(library).length > 0);
  TF_DeleteLibraryHandle(library);
  TF_NewWritableFile("scratch://a", &file, status);
  EXPECT(TF_GetCode(status) == TF_OK);
  TF_AppendWritableFile(file, "abc", 3, status);
  TF_CloseWritableFile(file, status);
  TF_FileStatistics found;
  TF_FileStat("scratch://a", &found, status);
  EXPECT(TF_GetCode(status) == TF_OK && found.length == 3);

  EXPECT(!TF_NewCheckpointReader("", status) && TF_GetCode(status) == TF_UNIMPLEMENTED);
  EXPECT(strstr(TF_Message(status), "TF_NewCheckpointReader"));
  EXPECT(!TF_NewWhile(0, 0, 1, status).fields[7] && strstr(TF_Message(status), "TF_NewWhile"));
  for (int i = 0; i < 3; i++) EXPECT(!TFE_MonitoringGetCellCounter0(0));

  TF_Log(0, "%s %d", "plain", 1);
  TF_Log(1, "%.1f", 2.5);
  TF_VLog(1, "verbose %d", 3);
  TF_VLog(2, "too verbose");
  TF_DVLog(0, "for debug builds");
  TF_DeleteStatus(status);
  return 0;
}
