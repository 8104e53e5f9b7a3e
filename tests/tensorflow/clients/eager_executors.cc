// Asynchronous contexts, executors of threads, and cancellation.
#include <thread>
#include <vector>
#include "eager.h"

static bool is_async_here() {
  TFE_Executor* executor = TFE_ContextGetExecutorForThread(ctx);
  bool is_async = TFE_ExecutorIsAsync(executor);
  TFE_DeleteExecutor(executor);
  return is_async;
}

static void queued(TFE_Executor* executor) {
  H x = VECTOR(TF_FLOAT, 2, 1, 2), y = x;
  for (int i = 0; i < 100; i++) y = run(op("AddV2", y, x));
  printf("async %d, dtype %d\n", is_async_here(), TFE_TensorHandleDataType(y));
  show("a chain", y);
  TFE_ExecutorWaitForAllPendingNodes(executor, st); code("wait");

  H bad = run(op("MatMul", x, x)); code("a bad op is queued");
  TFE_ExecutorWaitForAllPendingNodes(executor, st); code("wait");
  TFE_ExecutorWaitForAllPendingNodes(executor, st); code("wait again");
  show("its output", bad);
  TFE_TensorHandleNumDims(bad, st); code("its rank");
  TFE_TensorHandleGetStatus(bad, st); differs("its status", TF_INVALID_ARGUMENT);
  run(op("Neg", x, NULL)); differs("an independent op", TF_OK);
  TFE_ExecutorClearError(executor);
  TFE_ExecutorWaitForAllPendingNodes(executor, st); code("cleared");
  show("a later op", run(op("Neg", x, NULL)));
  show("an op on its output", run(op("Neg", bad, NULL)));
  TFE_ContextAsyncWait(ctx, st); code("wait for all");
  TFE_ContextAsyncWait(ctx, st); code("wait for all again");
}

static void many_threads() {
  H x = SCALAR(TF_INT32, 3);
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; i++) threads.emplace_back([=] {
    TF_Status* status = TF_NewStatus();
    TFE_Executor* executor = TFE_NewExecutor(i % 2, false, 2);
    TFE_ContextSetExecutorForThread(ctx, executor);
    H sum = TFE_TensorHandleCopySharingTensor(x, status);
    for (int step = 0, one = 1; step < 50; step++) {
      TFE_Op* o = TFE_NewOp(ctx, "AddV2", status);
      TFE_OpAddInput(o, sum, status); TFE_OpAddInput(o, x, status);
      TFE_DeleteTensorHandle(sum);
      TFE_Execute(o, &sum, &one, status);
      TFE_DeleteOp(o);
    }
    TF_Tensor* t = TFE_TensorHandleResolve(sum, status);
    EXPECT(*(int32_t*)TF_TensorData(t) == 153);
    TFE_ExecutorWaitForAllPendingNodes(executor, status);
    TF_DeleteTensor(t); TFE_DeleteTensorHandle(sum); TFE_DeleteExecutor(executor); TF_DeleteStatus(status);
  });
  for (auto& thread : threads) thread.join();
}

static void cancellation() {
  static TFE_CancellationManager* manager = TFE_NewCancellationManager();
  auto state = [](void* label) {
    printf("%s: cancelling %d, cancelled %d\n", (char*)label, TFE_CancellationManagerIsCancelling(manager),
           TFE_CancellationManagerIsCancelled(manager));
  };
  auto cancellable = [](const char* name) {
    TFE_Op* o = op(name, SCALAR(TF_FLOAT, 3), NULL);
    TFE_OpSetCancellationManager(o, manager, st); MUST();
    return o;
  };
  TFE_CancellationToken tokens[3];
  const TFE_CancelCallback callback = {state, (void*)"in the callback"};
  for (auto& token : tokens) {
    token = TFE_CancellationManagerGetToken(manager);
    printf("registered %d\n", TFE_CancellationManagerRegisterCallback(manager, token, &callback, "a name"));
  }
  printf("taken out %d\n", TFE_CancellationManagerDeregisterCallback(manager, tokens[0]));
  printf("taken out %d\n", TFE_CancellationManagerTryDeregisterCallback(manager, tokens[1]));
  add_function(square_function("Square2"));
  show("before", run(cancellable("Square2")));
  state((void*)"before");
  for (int i = 0; i < 2; i++) TFE_CancellationManagerStartCancel(manager);
  state((void*)"after");
  show("a call after", run(cancellable("Square2")));
  run(cancellable("Neg")); differs("an op after", TF_CANCELLED);
  printf("registered %d\n", TFE_CancellationManagerRegisterCallback(manager, tokens[0], &callback, "a name"));
  printf("taken out %d\n", TFE_CancellationManagerDeregisterCallback(manager, tokens[2]));
  TFE_DeleteCancellationManager(manager);

  manager = TFE_NewCancellationManager();
  TFE_CancellationManagerRegisterCallback(manager, TFE_CancellationManagerGetToken(manager), &callback, "a name");
  TFE_DeleteCancellationManager(manager);
}

int main() {
  start();
  new_context(1);
  TFE_Executor *usual = TFE_ContextGetExecutorForThread(ctx);
  queued(usual);
  TFE_DeleteExecutor(usual);
  end_context();

  new_context(0);
  usual = TFE_ContextGetExecutorForThread(ctx);
  TFE_Executor* own = TFE_NewExecutor(true, true, 4);
  TFE_ContextSetExecutorForThread(ctx, own);
  std::thread([] { printf("async elsewhere %d\n", is_async_here()); }).join();
  queued(own);
  TFE_ContextSetExecutorForThread(ctx, usual);
  TFE_DeleteExecutor(own); TFE_DeleteExecutor(usual);
  printf("async at the end %d\n", is_async_here());
  many_threads();
  cancellation();
  return stop();
}
