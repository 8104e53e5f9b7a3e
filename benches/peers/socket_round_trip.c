/* Prints the median nanoseconds for 32 bytes to go to a child process and back, over a Unix socket. */
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "timing.h"

enum { SIZE = 32, BATCH = 200, MAX_BATCHES = 4096 };

int main(void) {
  int ends[2];
  char message[SIZE] = {0};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) return 1;
  if (fork() == 0) {
    close(ends[0]);
    while (read(ends[1], message, SIZE) == SIZE && write(ends[1], message, SIZE) == SIZE) continue;
    return 0;
  }
  close(ends[1]);
  static double times[MAX_BATCHES];
  size_t count = 0;
  for (double start = now_ns(); count < MAX_BATCHES && (now_ns() - start < 0.25e9 || count < 5); count++) {
    double began = now_ns();
    for (int i = 0; i < BATCH; i++) {
      if (write(ends[0], message, SIZE) != SIZE || read(ends[0], message, SIZE) != SIZE) return 1;
    }
    times[count] = (now_ns() - began) / BATCH;
  }
  close(ends[0]);
  wait(NULL);
  printf("%f\n", median(times, count));
  return 0;
}
