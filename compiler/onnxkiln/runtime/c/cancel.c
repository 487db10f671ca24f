/* Lets a program end a run between two of its kernels. */

#include <errno.h>

#include "run.h"

#define CHECK_NANOSECONDS 50000000 /* a check may be dear: Python's takes the interpreter's lock */
#define TRIPS_FOR_A_CLOCK_READING 64

static _Thread_local KilnCancelCheck thread_check;

void kiln_set_cancel_check(bool (*is_cancelled)(void *context), void *context) {
    thread_check = (KilnCancelCheck){is_cancelled, context, 0, 0};
}

void kiln_start_cancel_checks(KilnRun *run) { run->cancel = thread_check; }

int64_t kiln_check_cancelled(KilnRun *run) {
    KilnCancelCheck *cancel = &run->cancel;
    if (!cancel->is_cancelled || run->filling) return 0; /* the check might start another run */
    int64_t now = kiln_nanoseconds();
    if (!cancel->due) cancel->due = now + CHECK_NANOSECONDS;
    if (now < cancel->due) return 0;
    cancel->due = 0;
    return cancel->is_cancelled(cancel->context) && !kiln_error(run, ECANCELED, "the run was cancelled");
}

int64_t kiln_next_trip(KilnRun *run) {
    return ++run->cancel.trips % TRIPS_FOR_A_CLOCK_READING ? 0 : kiln_check_cancelled(run);
}
