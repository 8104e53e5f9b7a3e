/* What the machine can do at best: limits copy|flops THREADS AMOUNT prints the nanoseconds that it takes to copy that
 * many bytes, or to do that many floating-point operations in fused multiply-adds that touch no memory. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "timing.h"

enum { CHAINS = 12, MAX_ROUNDS = 4096, MAX_THREADS = 64, HUGE_PAGE = 2 << 20 };
#ifdef __AVX512F__
enum { LANES = 16 };
#else
enum { LANES = 8 };
#endif
typedef float Vector __attribute__((vector_size(4 * LANES)));

typedef struct {
  int is_copy;
  size_t amount;
  double time;
} Share;

static void multiply_and_add(size_t operations) {
  static volatile float opaque = 0.5f;
  Vector sums[CHAINS], factor = (Vector){0} + opaque;
  for (int chain = 0; chain < CHAINS; chain++) sums[chain] = factor * (float)chain;
  for (size_t step = operations / (2 * CHAINS * LANES); step > 0; step--) {
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * factor + factor;
  }
  for (int chain = 1; chain < CHAINS; chain++) sums[0] += sums[chain];
  volatile Vector kept = sums[0];
  (void)kept;
}

static char *buffer(size_t size) {
  size = (size / HUGE_PAGE + 1) * HUGE_PAGE;
  char *memory = aligned_alloc(HUGE_PAGE, size);
  if (!memory) abort();
  madvise(memory, size, MADV_HUGEPAGE);
  return memset(memory, 1, size);
}

static void *measure(void *argument) {
  Share *share = argument;
  char *volatile from = buffer(share->is_copy ? share->amount : 0), *volatile to = buffer(share->is_copy ? share->amount : 0);
  double times[MAX_ROUNDS];
  size_t rounds = 0;
  for (double start = now_ns(); now_ns() - start < 250e6 && rounds < MAX_ROUNDS;) {
    double began = now_ns();
    /* In pieces, because the C library sends one large copy past the cache. */
    for (size_t at = 0; share->is_copy && at < share->amount; at += 16384) memcpy(to + at, from + at, 16384);
    if (!share->is_copy) multiply_and_add(share->amount);
    times[rounds++] = now_ns() - began;
  }
  share->time = median(times, rounds);
  return NULL;
}

int main(int argc, char **argv) {
  int count = argc == 4 ? atoi(argv[2]) : 0;
  if (count < 1 || count > MAX_THREADS) return 2;
  pthread_t threads[MAX_THREADS];
  Share shares[MAX_THREADS];
  double mean = 0;
  for (int i = 0; i < count; i++) {
    shares[i] = (Share){strcmp(argv[1], "copy") == 0, strtoull(argv[3], NULL, 10) / count, 0};
    if (pthread_create(&threads[i], NULL, measure, &shares[i]) != 0) return 1;
  }
  for (int i = 0; i < count; i++) {
    pthread_join(threads[i], NULL);
    mean += shares[i].time / count;
  }
  printf("%f\n", mean);
  return 0;
}
