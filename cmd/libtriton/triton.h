// The part of Triton's C API that the backend calls. Its handles are opaque, so all are void pointers.
// A call that can fail returns an error, or null.
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

void *TRITONSERVER_ErrorNew(int code, const char *message);
const char *TRITONSERVER_ErrorMessage(void *error);
void TRITONSERVER_ErrorDelete(void *error);
const char *TRITONSERVER_DataTypeString(int type);
int TRITONSERVER_StringToDataType(const char *name);
void *TRITONSERVER_MessageSerializeToJson(void *message, const char **text, size_t *size);
void *TRITONSERVER_MessageDelete(void *message);

void *TRITONSERVER_ParameterNew(const char *name, int type, const void *value);
void TRITONSERVER_ParameterDelete(void *parameter);
void *TRITONSERVER_MetricFamilyNew(void **family, int kind, const char *name, const char *description);
void *TRITONSERVER_MetricNew(void **metric, void *family, void **labels, uint64_t count);
void *TRITONSERVER_MetricSet(void *metric, double value);
void *TRITONSERVER_MetricDelete(void *metric);

void *TRITONBACKEND_ApiVersion(uint32_t *major, uint32_t *minor);
void *TRITONBACKEND_ModelConfig(void *model, uint32_t version, void **message);
void *TRITONBACKEND_ModelInstanceModel(void *instance, void **model);
void *TRITONBACKEND_ModelInstanceReportStatistics(void *instance, void *request, bool success, uint64_t start_ns,
                                                  uint64_t compute_start_ns, uint64_t compute_end_ns, uint64_t end_ns);
void *TRITONBACKEND_ModelInstanceReportBatchStatistics(void *instance, uint64_t rows, uint64_t start_ns,
                                                       uint64_t compute_start_ns, uint64_t compute_end_ns, uint64_t end_ns);

void *TRITONBACKEND_RequestId(void *request, const char **id);
void *TRITONBACKEND_RequestInputCount(void *request, uint32_t *count);
void *TRITONBACKEND_RequestInputByIndex(void *request, uint32_t index, void **input);
void *TRITONBACKEND_RequestOutputCount(void *request, uint32_t *count);
void *TRITONBACKEND_RequestOutputName(void *request, uint32_t index, const char **name);
void *TRITONBACKEND_RequestRelease(void *request, uint32_t flags);
void *TRITONBACKEND_InputProperties(void *input, const char **name, int *type, const int64_t **shape, uint32_t *rank,
                                    uint64_t *size, uint32_t *buffers);
void *TRITONBACKEND_InputBuffer(void *input, uint32_t index, const void **data, uint64_t *size, int *memory, int64_t *device);

void *TRITONBACKEND_ResponseFactoryNew(void **factory, void *request);
void *TRITONBACKEND_ResponseFactoryIsCancelled(void *factory, bool *cancelled);
void *TRITONBACKEND_ResponseFactoryDelete(void *factory);
void *TRITONBACKEND_ResponseNewFromFactory(void **response, void *factory);
void *TRITONBACKEND_ResponseOutput(void *response, void **output, const char *name, int type, const int64_t *shape, uint32_t rank);
void *TRITONBACKEND_OutputBuffer(void *output, void **data, uint64_t size, int *memory, int64_t *device);
void *TRITONBACKEND_ResponseSend(void *response, uint32_t flags, void *error);
