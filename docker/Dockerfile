# Any Debian-like image with Python 3.11 or later and its venv module will do.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS base
ENV PATH=/opt/xrayfeed/bin:$PATH PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
RUN python3 -m venv /opt/xrayfeed && mkdir --mode 1777 /cache
# Dependencies are installed before the source is copied, so that editing it rebuilds in seconds.
COPY pyproject.toml docker/requirements.py /src/
RUN python /src/requirements.py | pip install -r /dev/stdin

FROM base AS source
COPY . /src
RUN pip wheel --no-deps --wheel-dir /dist /src

FROM base AS generator
ARG EXTRAS=""
RUN python /src/requirements.py $EXTRAS | pip install -r /dev/stdin
COPY --from=source /dist /dist
RUN pip install --no-deps /dist/*.whl
USER nobody
# Compiled kernels and spectra are kept under the home folder, and this user has none.
ENV HOME=/cache
ENTRYPOINT ["xrayfeed"]

FROM base AS trainer
# Before PyTorch, since some storage drivers go through all of its files at every later step.
COPY docker/as-owner /usr/local/bin/
WORKDIR /work/runs
WORKDIR /work
ENTRYPOINT ["sh", "/usr/local/bin/as-owner", "xrayfeed"]
# PyPI's PyTorch brings several GB of CUDA. An index of CPU builds leaves that out.
ARG TORCH_INDEX=""
RUN [ -z "$TORCH_INDEX" ] || pip install --index-url "$TORCH_INDEX" torch torchvision
RUN python /src/requirements.py train | pip install -r /dev/stdin
COPY --from=source /dist /dist
RUN pip install --no-deps /dist/*.whl
