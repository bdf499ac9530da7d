// Checks that end the program, saying where and why.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <kvern.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == KVERN_OK)
#define REFUSED(call, status, cause) CHECK((call) == (status) && strstr(kvern_last_error(), cause))

static void check(bool holds, const char *condition, int line) {
    if (!holds) {
        fprintf(stderr, "line %d: %s is false; the last error is: %s\n", line, condition, kvern_last_error());
        exit(1);
    }
}
