/* Runs classifier.onnxtxt, compiled with `--emit onnxruntime`, through ONNX Runtime's C API. */

#include <onnxruntime_c_api.h>
#include <stdio.h>

static const OrtApi *ort;

static void check(OrtStatus *status) {
    if (!status) return;
    fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
    exit(1);
}

int main(void) {
    OrtEnv *env;
    OrtSessionOptions *options;
    OrtSession *session;
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "example", &env));
    check(ort->CreateSessionOptions(&options));
    check(ort->RegisterCustomOpsLibrary_V2(options, "./model.so")); /* the one new line */
    check(ort->CreateSession(env, "model.onnx", options, &session));

    float point[] = {0, 0}, *probabilities;
    OrtMemoryInfo *cpu;
    OrtValue *input, *output = NULL;
    check(ort->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &cpu));
    check(ort->CreateTensorWithDataAsOrtValue(cpu, point, sizeof point, (int64_t[]){1, 2}, 2,
                                              ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
    check(ort->Run(session, NULL, (const char *[]){"points"}, (const OrtValue *[]){input}, 1,
                   (const char *[]){"probabilities"}, 1, &output));
    check(ort->GetTensorMutableData(output, (void **)&probabilities));
    printf("%.4f %.4f\n", probabilities[0], probabilities[1]);
}
