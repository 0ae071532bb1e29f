# From the repository root: docker build --platform linux/amd64 -f launch/Dockerfile -t IMAGE .
FROM python:3.14-slim

# As process 1, Python would ignore SIGTERM until training has set its handler.
# seqio needs editdistance, which is compiled here as it has no wheel for this Python.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ tini \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /unifiedqa
COPY pyproject.toml setup.py requirements.lock README.md ./
COPY tasks tasks
COPY gin gin
COPY unifiedqa_v2 unifiedqa_v2

# tpu, or cuda.
ARG ACCELERATOR=tpu
# The accelerator's extra chooses JAX.
RUN sed --in-place '/^jax/d' requirements.lock \
    && pip install --no-cache-dir --constraint requirements.lock --editable ".[$ACCELERATOR]"

ENV PYTHONUNBUFFERED=1
ENTRYPOINT ["tini", "--"]
CMD ["uqa", "--help"]
