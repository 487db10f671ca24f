/* The model as one custom operator of ONNX Runtime. Only `emit=onnxruntime` links this file.
 *
 * Inputs are read where they lie, outputs are written to ONNX Runtime's memory, and kernels run on
 * the session's threads. */

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "../run.h"
#include "api.h"

#define DOMAIN_BYTES 64 /* the last of the weights; linking/custom_op.py writes them */

#define DECLARE(name, place, result, ...) \
    enum { name##_PLACE = place };        \
    typedef result (*name##_Type)(__VA_ARGS__);
ORT_FUNCTIONS(DECLARE)
#define ORT(name) ((name##_Type)api[name##_PLACE])

static const OrtApi *api;
static bool lends_threads;

/* One call of the operator. */
typedef struct {
    KilnHost host;
    OrtKernelContext *context;
    OMTensor *inputs;
    KilnExtent *input_extents;
} Call;

static const KilnPort *input_port(size_t i) { return (const KilnPort *)kiln_at(kiln_model.inputs) + i; }
static const KilnPort *output_port(size_t i) { return (const KilnPort *)kiln_at(kiln_model.outputs) + i; }

static bool succeeds(KilnRun *run, OrtStatus *status) {
    if (!status) return true;
    kiln_error(run, EIO, "%s", ORT(GetErrorMessage)(status));
    ORT(ReleaseStatus)(status);
    return false;
}

/* ONNX Runtime packs these types into bytes, lowest bits first. 0 for any other type. */
static int packed_bits(int64_t type) {
    if (type == ONNX_TYPE_UINT2 || type == ONNX_TYPE_INT2) return 2;
    return type == ONNX_TYPE_UINT4 || type == ONNX_TYPE_INT4 || type == ONNX_TYPE_FLOAT4E2M1 ? 4 : 0;
}

/* Inputs */

static bool unpack_bits(KilnRun *run, OMTensor *tensor, int bits) {
    int64_t count = omTensorGetNumElems(tensor);
    const uint8_t *packed = tensor->data;
    uint8_t *elements = tensor->data = kiln_temporary(run, count);
    for (int64_t i = 0; elements && i < count; i++) {
        elements[i] = packed[i * bits / 8] >> i * bits % 8 & ((1 << bits) - 1);
    }
    return elements != NULL;
}

static bool read_strings(KilnRun *run, const KilnPort *port, const OrtValue *value, OMTensor *tensor) {
    size_t count = omTensorGetNumElems(tensor), total = 0;
    size_t *lengths = kiln_temporary(run, count * sizeof *lengths);
    if (!lengths) return false;
    for (size_t i = 0; i < count; total += lengths[i++] + 1) {
        if (!succeeds(run, ORT(GetStringTensorElementLength)(value, i, &lengths[i]))) return false;
    }
    char **texts = tensor->data = kiln_temporary(run, count * sizeof *texts + total);
    if (!texts) return false;
    char *next = (char *)(texts + count);
    for (size_t i = 0; i < count; next += lengths[i++] + 1) {
        if (!succeeds(run, ORT(GetStringTensorElement)(value, lengths[i], i, next))) return false;
        next[lengths[i]] = 0;
        if (strlen(texts[i] = next) == lengths[i]) continue;
        return kiln_error(run, EINVAL, "input '%s' holds a string with a NUL character",
                          kiln_text(port->name));
    }
    return true;
}

static bool read_shape(KilnRun *run, const OrtValue *value, OMTensor *tensor) {
    OrtShapeInfo *info;
    size_t rank = 0;
    if (!succeeds(run, ORT(GetTensorTypeAndShape)(value, &info))) return false;
    bool is_read = succeeds(run, ORT(GetDimensionsCount)(info, &rank)) &&
                   (tensor->shape = kiln_temporary(run, rank * sizeof *tensor->shape)) &&
                   succeeds(run, ORT(GetDimensions)(info, tensor->shape, rank));
    ORT(ReleaseTensorTypeAndShapeInfo)(info);
    tensor->rank = rank;
    return is_read;
}

static bool read_input(KilnRun *run, Call *call, size_t i) {
    const KilnPort *port = input_port(i);
    OMTensor *tensor = &call->inputs[i];
    const OrtValue *value;
    *tensor = (OMTensor){.type = port->type};
    if (!succeeds(run, ORT(KernelContext_GetInput)(call->context, i, &value))) return false;
    if (!read_shape(run, value, tensor)) return false;
    /* ONNX Runtime checks no rank against that of a scalar, so programs pass [1] for one. */
    if (port->rank == 0 && omTensorGetNumElems(tensor) == 1) tensor->rank = 0;
    if (port->type == ONNX_TYPE_STRING) return read_strings(run, port, value, tensor);
    if (!succeeds(run, ORT(GetTensorMutableData)(value, &tensor->data))) return false;
    return !packed_bits(port->type) || unpack_bits(run, tensor, packed_bits(port->type));
}

static OMTensor **read_inputs(KilnRun *run, Call *call) {
    size_t count = kiln_model.input_count, each = sizeof(OMTensor) + sizeof(KilnExtent) + sizeof(void *);
    if (!(call->inputs = kiln_temporary(run, count * each))) return NULL;
    call->input_extents = (KilnExtent *)(call->inputs + count);
    OMTensor **list = (OMTensor **)(call->input_extents + count);
    for (size_t i = 0; i < count; i++) {
        if (!read_input(run, call, i)) return NULL;
        call->input_extents[i] = kiln_extent_of(list[i] = &call->inputs[i]);
    }
    return list;
}

/* Outputs */

static OrtValue *output_value(KilnRun *run, size_t i, int64_t rank, const int64_t *shape) {
    OrtKernelContext *context = ((Call *)run->host)->context;
    OrtValue *value = NULL;
    return succeeds(run, ORT(KernelContext_GetOutput)(context, i, shape, rank, &value)) ? value : NULL;
}

static void *data_of(KilnRun *run, OrtValue *value) {
    void *data = NULL;
    return value && succeeds(run, ORT(GetTensorMutableData)(value, &data)) ? data : NULL;
}

static void *place_result(KilnRun *run, int64_t result, int64_t rank, const int64_t *shape,
                          const void *past) {
    size_t i = 0;
    while (result >= kiln_part_count(output_port(i))) result -= kiln_part_count(output_port(i++));
    const KilnPort *port = output_port(i);
    if (port->kind || port->type == ONNX_TYPE_STRING || packed_bits(port->type)) return NULL;
    int64_t bytes = kiln_byte_count(shape, rank, kiln_element_size(port->type));
    if (bytes < 0 || bytes > KILN_MAX_BYTES) return NULL;
    char *data = data_of(run, output_value(run, i, rank, shape));
    /* A program may bind one buffer as both an input and an output, as for a recurrent state. */
    KilnExtent extent = {(uintptr_t)data, (uintptr_t)data + bytes};
    int64_t overlaps = 0;
    for (int64_t input = 0; input < kiln_model.input_count; input++) {
        overlaps += kiln_overlap(extent, ((Call *)run->host)->input_extents[input]);
    }
    return overlaps <= (data == past) ? data : NULL;
}

/* For an output that `place_result` had no memory for. */
static bool copy_output(KilnRun *run, size_t i, const OMTensor *output) {
    OrtValue *value = output_value(run, i, output->rank, output->shape);
    int64_t count = omTensorGetNumElems(output);
    if (!value || count == 0) return value != NULL;
    if (output->type == ONNX_TYPE_STRING) {
        return succeeds(run, ORT(FillStringTensor)(value, output->data, count));
    }
    uint8_t *to = data_of(run, value);
    const uint8_t *from = output->data;
    int bits = packed_bits(output->type);
    if (!to) return false;
    if (!bits) return memcpy(to, from, omTensorGetBufferSize(output));
    memset(to, 0, (count * bits + 7) / 8);
    for (int64_t j = 0; j < count; j++) to[j * bits / 8] |= (from[j] & ((1 << bits) - 1)) << j * bits % 8;
    return true;
}

/* The operator */

static void run_on_threads(KilnRun *run, void (*work)(void *, size_t), void *job, size_t count) {
    succeeds(run, ORT(KernelContext_ParallelFor)(((Call *)run->host)->context, work, count, 0, job));
}

static OrtStatus *compute(void *kernel, OrtKernelContext *context) {
    Call call = {.host = {place_result, lends_threads ? run_on_threads : NULL}, .context = context};
    KilnRun *run = kiln_acquire_run();
    (void)kernel;
    if (!run) return ORT(CreateStatus)(ORT_FAIL, "out of memory");
    run->host = &call.host;
    OMTensor **inputs = read_inputs(run, &call);
    bool is_well = inputs && kiln_execute(run, inputs, kiln_model.input_count, NULL);
    for (int64_t i = 0; is_well && i < kiln_model.output_count; i++) {
        is_well = !run->outputs[i]->owning || copy_output(run, i, run->outputs[i]);
    }
    int code = run->error == EINVAL ? ORT_INVALID_ARGUMENT : ORT_FAIL;
    OrtStatus *status = is_well ? NULL : ORT(CreateStatus)(code, run->message);
    kiln_release_run(run);
    return status;
}

#pragma clang diagnostic ignored "-Wunused-parameter"

static const char *name(const OrtCustomOp *op) { return "Model"; }
static const char *any_cpu(const OrtCustomOp *op) { return NULL; }
static size_t input_count(const OrtCustomOp *op) { return kiln_model.input_count; }
static size_t output_count(const OrtCustomOp *op) { return kiln_model.output_count; }
static int input_type(const OrtCustomOp *op, size_t i) { return input_port(i)->type; }
static int output_type(const OrtCustomOp *op, size_t i) { return output_port(i)->type; }
static int required(const OrtCustomOp *op, size_t i) { return 0; }
static int default_memory(const OrtCustomOp *op, size_t i) { return 0; }
static void destroy_kernel(void *kernel) {}

/* A kernel has no state. A CPU that is too old is reported when the session is made. */
static OrtStatus *create_kernel(const OrtCustomOp *op, const OrtApi *_, const void *info, void **kernel) {
    KilnRun run = {0};
    *kernel = NULL;
    return kiln_check_cpu(&run) ? NULL : ORT(CreateStatus)(ORT_FAIL, run.message);
}

static const OrtCustomOp OPERATOR = {
    .version = ORT_OLDEST_VERSION,
    .GetName = name,
    .GetExecutionProviderType = any_cpu,
    .GetInputType = input_type,
    .GetInputTypeCount = input_count,
    .GetOutputType = output_type,
    .GetOutputTypeCount = output_count,
    .GetInputCharacteristic = required,
    .GetOutputCharacteristic = required,
    .GetInputMemoryType = default_memory,
    .CreateKernelV2 = create_kernel,
    .KernelComputeV2 = compute,
    .KernelDestroy = destroy_kernel,
};

/* ONNX Runtime never frees a domain, and its sessions point to it, so all of them share one. */
static OrtStatus *add_domain(OrtSessionOptions *options, const char *name) {
    static _Atomic(OrtCustomOpDomain *) shared;
    OrtCustomOpDomain *domain = shared;
    if (!domain) {
        OrtStatus *status = ORT(CreateCustomOpDomain)(name, &domain);
        if (status || (status = ORT(CustomOpDomain_Add)(domain, &OPERATOR))) return status;
        shared = domain;
    }
    return ORT(AddCustomOpDomain)(options, domain);
}

KILN_EXPORT OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
    char *minor;
    long major = strtol(base->GetVersionString(), &minor, 10);
    long version = major > 1 ? ORT_VERSION_WITH_POOL : strtol(minor + 1, NULL, 10);
    lends_threads = version >= ORT_VERSION_WITH_POOL;
    if (version < ORT_OLDEST_VERSION) {
        api = base->GetApi(1);
        return ORT(CreateStatus)(ORT_FAIL, "a library of onnxkiln needs ONNX Runtime 1.16 or later");
    }
    api = base->GetApi(lends_threads ? ORT_VERSION_WITH_POOL : ORT_OLDEST_VERSION);
    /* Programs reuse one set of options for several sessions, and it takes a domain only once. */
    const char *domain = kiln_start_of_weights() + kiln_model.weight_bytes - DOMAIN_BYTES;
    int is_registered = 0;
    OrtStatus *status = ORT(HasSessionConfigEntry)(options, domain, &is_registered);
    if (status || is_registered) return status;
    return add_domain(options, domain) ?: ORT(AddSessionConfigEntry)(options, domain, "1");
}
