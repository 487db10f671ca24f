/* Between strings and their numbers, for the routines that work on text. */

#pragma once

#include "run.h"

/* `text` must last as long as the run. Gives -1, with the run's error set, if memory runs out. */
int64_t kiln_string_number(KilnRun *run, const char *text);
/* Gives NULL, with the run's error set, if the number stands for no string. */
const char *kiln_string_text(KilnRun *run, int64_t id);
/* Copies `text`, and gives the place of its NUL. */
char *kiln_append_text(char *to, const char *text);
/* Of one of the model's own strings, up to any NUL in it: enough to put them in order. */
const char *kiln_constant_text(int64_t id);
