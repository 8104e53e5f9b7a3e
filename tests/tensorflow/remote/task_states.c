/* TFE_GetTaskStates, which in TensorFlow needs a coordination service. It kills the process argv[1], which is task 1. */
#include <signal.h>
#include <unistd.h>
#include "own.h"
#include "cluster.h"

static void find_task(const char* key, const char* value, void* is_found) {
  /* The job's name, and then a task_id of 1. */
  *(int*)is_found = strstr(key, "CoordinationServiceError") && strstr(value, "worker\x10\x01");
}

int main(int argc, char** argv) {
  status = TF_NewStatus();
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_Context* ctx = TFE_NewContext(options, status);
  TFE_DeleteContextOptions(options);
  TF_Status* states[] = {TF_NewStatus(), TF_NewStatus()};
  TF_Buffer tasks = {(const char*[]){TASK0, TASK1}, 2, NULL};
  TFE_GetTaskStates(ctx, &tasks, states, status);
  EXPECT(TF_GetCode(status) == TF_INVALID_ARGUMENT && strstr(TF_Message(status), "no cluster"));

  Message one = server_def(1), two = server_def(2), three = server_def(3);
  TFE_ContextSetServerDefWithTimeout(ctx, 0, three.bytes, three.length, 300, status, false);
  EXPECT(TF_GetCode(status) == TF_UNAVAILABLE && strstr(TF_Message(status), "task:2"));
  TFE_ContextSetServerDef(ctx, 0, one.bytes, one.length, status);
  TFE_GetTaskStates(ctx, &tasks, states, status);
  EXPECT(TF_GetCode(status) == TF_INVALID_ARGUMENT && strstr(TF_Message(status), TASK1));
  TFE_ContextSetServerDef(ctx, 0, two.bytes, two.length, status);
  TFE_GetTaskStates(ctx, &tasks, states, status);
  EXPECT(TF_GetCode(status) == TF_OK && TF_GetCode(states[0]) == TF_OK && TF_GetCode(states[1]) == TF_OK);

  EXPECT(argc == 2 && kill(atoi(argv[1]), SIGKILL) == 0);
  for (int i = 0; i < 600 && TFE_ContextCheckAlive(ctx, TASK1, status); i++) usleep(100000);
  TFE_GetTaskStates(ctx, &tasks, states, status);
  EXPECT(TF_GetCode(status) == TF_OK && TF_GetCode(states[0]) == TF_OK && TF_GetCode(states[1]) == TF_UNAVAILABLE);
  int is_found = 0;
  TF_ForEachPayload(states[1], find_task, &is_found);
  EXPECT(is_found);
  TFE_DeleteContext(ctx);
  TF_DeleteStatus(states[0]); TF_DeleteStatus(states[1]); TF_DeleteStatus(status);
  return 0;
}
