# From the root of a checkout:
#   docker build -f deploy/Dockerfile --target cpu -t aloft:cpu .
#   docker build -f deploy/Dockerfile --target cuda -t aloft:cuda .
# With several GPUs, NCCL needs more than Docker's default 64 MiB of /dev/shm:
#   docker run --gpus all --shm-size=1g -p 8000:8000 aloft:cuda serve MODEL --tp-size 2

FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o /aloft ./cmd/aloft && mkdir /cache

FROM python:3.13-slim AS libraries
RUN pip install --no-cache-dir --no-deps --target /wheels \
      'nvidia-cuda-nvrtc==13.0.*' 'nvidia-cublas==13.*' 'nvidia-nccl-cu13==2.*' \
 && mkdir /libraries \
 && cp /wheels/nvidia/*/lib/libnvrtc*.so.* /wheels/nvidia/*/lib/libcublasLt.so.* /wheels/nvidia/*/lib/libnccl.so.* /libraries

# The binary opens libraries at run time, so it needs a C library. NCCL needs the C++ one.
FROM gcr.io/distroless/cc-debian12:nonroot AS cpu
COPY --from=build /aloft /usr/local/bin/aloft
COPY --from=build --chown=65532:65532 /cache /cache
ENV ALOFT_HOST=0.0.0.0 HF_HOME=/cache/huggingface ALOFT_CACHE_DIR=/cache/aloft
USER 65532:65532
EXPOSE 8000 8001 8002
ENTRYPOINT ["/usr/local/bin/aloft"]

# The container runtime brings the driver and NVML. GKE mounts them under /usr/local/nvidia.
FROM cpu AS cuda
COPY --from=libraries /libraries /opt/cuda
ENV LD_LIBRARY_PATH=/opt/cuda:/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility ALOFT_DEVICE=cuda
