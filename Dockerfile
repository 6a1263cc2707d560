# An image with `congru` in its PATH, for the pods of `congru manifest`.
#
#   docker build --tag congru:0.2.0 .
#   docker build --tag congru:0.2.0-cuda --build-arg BUILD_IMAGE=nvidia/cuda:13.0.1-cudnn-devel-ubuntu24.04 \
#     --build-arg RUN_IMAGE=nvidia/cuda:13.0.1-cudnn-runtime-ubuntu24.04 .
#
# For your own PyTorch program, add --target python to either. Both images must be of one release of Debian or Ubuntu.
ARG BUILD_IMAGE=debian:12
ARG RUN_IMAGE=debian:12-slim

FROM ${BUILD_IMAGE} AS source
WORKDIR /congru
COPY . .

FROM source AS package
RUN bazel-free-scripts/run --version && cpack --config build/CPackConfig.cmake

FROM source AS wheel
RUN bazel-free-scripts/wheel

FROM ${RUN_IMAGE} AS python
COPY --from=wheel /congru/build/wheel /tmp/wheel
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv && rm -rf /var/lib/apt/lists/* \
  && python3 -m venv /opt/congru && /opt/congru/bin/pip install --no-cache-dir /tmp/wheel/*.whl torch
ENV PATH=/opt/congru/bin:$PATH
CMD ["congru", "--help"]

FROM ${RUN_IMAGE}
COPY --from=package /congru/build/*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/*.deb && rm -rf /var/lib/apt/lists/*
CMD ["congru", "--help"]
