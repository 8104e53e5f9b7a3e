// The logging functions, which are variadic and so cannot be written in stable Rust. logging.rs does the printing.

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { INFO = 0, FATAL = 3 };

void internal_log(int level, const char *message);
int internal_max_verbosity(void);

static void log_formatted(int level, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    int length = format ? vsnprintf(NULL, 0, format, arguments) : -1;
    char *message = length < 0 ? NULL : malloc((size_t)length + 1);
    if (message) vsnprintf(message, (size_t)length + 1, format, again);
    va_end(again);
    internal_log(level, message ? message : format);
    free(message);
}

void TF_Log(int level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    log_formatted(level, format, arguments);
    va_end(arguments);
    // The caller counts on this not returning.
    if (level == FATAL) abort();
}

void TF_VLog(int verbosity, const char *format, ...) {
    if (verbosity > internal_max_verbosity()) return;
    va_list arguments;
    va_start(arguments, format);
    log_formatted(INFO, format, arguments);
    va_end(arguments);
}

// It is for debug builds of TensorFlow, and silent in those that are released.
void TF_DVLog(int verbosity, const char *format, ...) {
    (void)verbosity;
    (void)format;
}
