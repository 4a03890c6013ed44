/* Assertions for the C and C++ tests. The first one that fails says why and ends the process with status 1. */
#ifndef AUTOCAST_TESTS_CHECK_H
#define AUTOCAST_TESTS_CHECK_H

#include <autocast.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FAIL(...) check_fail(__FILE__, __LINE__, __VA_ARGS__)

#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))

/* The call returns AC_OK. */
#define CHECK_OK(call) check_status(__FILE__, __LINE__, #call, (call), AC_OK)

/* The call returns `status`. */
#define CHECK_STATUS(call, status) check_status(__FILE__, __LINE__, #call, (call), (status))

/* A direct call of an export returns `status`, with a message that names the export and contains `text`. */
#define CHECK_REFUSED(call, status, text) check_refused(__FILE__, __LINE__, #call, (call), (status), (text))

static inline void check_fail(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s:%d: ", file, line);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    fflush(NULL);
    _Exit(EXIT_FAILURE); /* exit() may not be called from an atexit handler, or from two threads */
}

static inline void check_status(const char *file, int line, const char *call, ac_status found, ac_status expected) {
    if (found != expected)
        check_fail(file, line, "%s gave status %d, not %d: %s", call, (int)found, (int)expected,
                   found == AC_OK ? "it succeeded" : ac_last_error());
}

static inline void check_refused(const char *file, int line, const char *call, ac_status found, ac_status expected,
                                 const char *text) {
    char function[64];
    check_status(file, line, call, found, expected);
    snprintf(function, sizeof function, "%.*s", (int)strcspn(call, "("), call);
    if (!strstr(ac_last_error(), function) || !strstr(ac_last_error(), text))
        check_fail(file, line, "the message should contain \"%s\" and \"%s\": %s", function, text, ac_last_error());
}

#endif
