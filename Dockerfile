# Any Linux image with glibc and Python 3.11 or later, as `python3`, will do.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV ONNXKILN_CACHE_DIR=/opt/onnxkiln/cache \
    PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY LICENSE README.md constraints.txt pyproject.toml ./
COPY compiler compiler
COPY service service
# constraints.txt pins the versions.
# hadolint ignore=DL3013
RUN python3 -m venv /opt/onnxkiln \
    && /opt/onnxkiln/bin/pip install --no-cache-dir -c constraints.txt ".[verify]"
# The first link for each platform prepares it. Done here, the cache can be read-only.
RUN /opt/onnxkiln/bin/python -c "from onnxkiln.driver.hosting import warm_up; warm_up()" \
    && chmod -R a+rX "$ONNXKILN_CACHE_DIR"

FROM ${BASE}
RUN useradd --uid 10001 --user-group --home-dir /data --no-create-home onnxkiln \
    && install -d -o onnxkiln -g onnxkiln /data
COPY --from=build /opt/onnxkiln /opt/onnxkiln
ENV PATH=/opt/onnxkiln/bin:$PATH \
    ONNXKILN_CACHE_DIR=/opt/onnxkiln/cache \
    ONNXKILN_DATA_DIR=/data \
    ONNXKILN_HOST=0.0.0.0 \
    ONNXKILN_PORT=8000 \
    ONNXKILN_WORKER_PORT=8000
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
# http.client, unlike urllib, ignores any proxy in the environment.
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
    CMD ["python3", "-I", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['ONNXKILN_PORT'])); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["onnxkiln"]
CMD ["serve"]
