/* Runs a command several times, and prints the median of its time in nanoseconds or of its peak memory in bytes:
 * process_cost time|memory RUNS PROGRAM ARGUMENT...
 * A child's peak starts from its parent's size, so the parent has to be this small. */
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "timing.h"

extern char **environ;

int main(int argc, char **argv) {
  int runs = argc > 3 ? atoi(argv[2]) : 0;
  if (runs < 1) return 2;
  posix_spawn_file_actions_t quiet;
  posix_spawn_file_actions_init(&quiet);
  posix_spawn_file_actions_addopen(&quiet, 1, "/dev/null", O_WRONLY, 0);
  double costs[runs];
  for (int run = 0; run < runs; run++) {
    pid_t child;
    int status;
    struct rusage usage;
    double began = now_ns();
    if (posix_spawn(&child, argv[3], &quiet, NULL, argv + 3, environ) != 0) return 1;
    if (wait4(child, &status, 0, &usage) != child || status != 0) return 1;
    costs[run] = strcmp(argv[1], "time") == 0 ? now_ns() - began : usage.ru_maxrss * 1024.0;
  }
  printf("%f\n", median(costs, runs));
  return 0;
}
