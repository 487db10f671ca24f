/* What a library that was compiled with `weights=separate` has too.
 *
 * Unless it is told otherwise, its first run maps the file beside it that has its own name, with
 * .safetensors for the extension, and keeps it until the process ends. An object file looks beside
 * the program. If that fails, so does the run. */

#ifndef ONNXKILN_WEIGHTS_H
#define ONNXKILN_WEIGHTS_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#if defined(__GNUC__) && !defined(_WIN32)
#pragma GCC visibility push(default)
#endif

typedef struct KilnWeights KilnWeights;

/* Maps a file, whose path is in UTF-8; with NULL, the one beside the library. If it is missing, cut
 * short or made for another library, this gives NULL, and sets errno and kiln_last_error. */
KilnWeights *kiln_open_weights(const char *path);
/* The same for a file's content, which must start at a multiple of 64, and last unchanged.
 * It is not copied. */
KilnWeights *kiln_wrap_weights(const void *content, int64_t bytes);
/* No run may be using them, and no other thread may have chosen them. */
void kiln_close_weights(KilnWeights *weights);
/* For later runs on any thread. NULL goes back to the file beside the library. */
void kiln_set_default_weights(const KilnWeights *weights);
/* For this thread's later runs, so that several sets can run at once. NULL ends that. */
void kiln_set_thread_weights(const KilnWeights *weights);

#if defined(__GNUC__) && !defined(_WIN32)
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif

#endif
