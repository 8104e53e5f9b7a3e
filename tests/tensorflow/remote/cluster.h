/* The cluster of tests/python/cluster/workers.py. Include it after the API. */
#include <stdio.h>
#include <string.h>

#define TASK0 "/job:worker/replica:0/task:0"
#define TASK1 "/job:worker/replica:0/task:1"

typedef struct { char bytes[256]; size_t length; } Message;

static inline void put(Message* message, int tag, const char* bytes, size_t length) {
  message->bytes[message->length++] = (char)(tag << 3 | 2);
  message->bytes[message->length++] = (char)length;
  memcpy(message->bytes + message->length, bytes, length);
  message->length += length;
}

static inline void put_job(Message* cluster, const char* name, int first_port, int tasks) {
  Message job = {{0}, 0};
  put(&job, 1, name, strlen(name));
  for (int i = 0; i < tasks; i++) {
    char address[32];
    Message task = {{8, (char)i}, 2};
    put(&task, 2, address, snprintf(address, sizeof address, "127.0.0.1:%d", first_port + i));
    put(&job, 2, task.bytes, task.length);
  }
  put(cluster, 1, job.bytes, job.length);
}

/* A ServerDef for a client with this many workers. */
static inline Message server_def(int workers) {
  Message cluster = {{0}, 0}, def = {{0}, 0};
  put_job(&cluster, "client", 2221, 1);
  put_job(&cluster, "worker", 2222, workers);
  put(&def, 1, cluster.bytes, cluster.length);
  put(&def, 2, "client", 6);
  put(&def, 4, "\x0a\x07\x0a\x03" "CPU" "\x10\x02", 9); /* two CPU devices, as the context has */
  put(&def, 5, "grpc", 4);
  return def;
}
