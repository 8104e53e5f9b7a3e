/* Writes a new file in pieces with fwrite, and prints the median nanoseconds a piece, from fopen to fclose:
 * fwrite_pieces PATH SIZE COUNT */
#include <stdio.h>
#include <string.h>

#include "timing.h"

enum { RUNS = 9 };

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  size_t size = atol(argv[2]), count = atol(argv[3]);
  char piece[size];
  memset(piece, 'x', size);
  double times[RUNS];
  for (int run = 0; run < RUNS; run++) {
    double began = now_ns();
    FILE *file = fopen(argv[1], "wb");
    if (!file) return 1;
    for (size_t i = 0; i < count; i++) {
      if (fwrite(piece, 1, size, file) != size) return 1;
    }
    if (fclose(file) != 0) return 1;
    times[run] = (now_ns() - began) / count;
    if (remove(argv[1]) != 0) return 1;
  }
  printf("%f\n", median(times, RUNS));
  return 0;
}
