"""What /metrics reports, beside the process's own figures."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)

REQUESTS = Counter("onnxkiln_http_requests", "HTTP requests.", ["method", "route", "status"])
REQUEST_SECONDS = Histogram(
    "onnxkiln_http_request_seconds", "Time to answer a request.", ["route"], buckets=_SECONDS
)
JOBS = Counter("onnxkiln_jobs", "Jobs accepted, by whether they shared a compile.", ["cached"])
COMPILES = Counter("onnxkiln_compiles", "Compiles that ended in this process.", ["status"])
STAGE_SECONDS = Histogram(
    "onnxkiln_stage_seconds", "Time in each stage of a compile.", ["stage"], buckets=_SECONDS
)
UNFINISHED = Gauge(
    "onnxkiln_unfinished_compiles", "Compiles not yet ended, on all machines.", ["queue", "status"]
)
STORED_BYTES = Gauge("onnxkiln_stored_bytes", "Uploads and artifacts kept, on all machines.")
