# Build from the repository's root: docker build -f coordinator/Dockerfile .
FROM python:3.11-slim-bookworm AS base
ENV PYTHONUNBUFFERED=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 HOME=/tmp

# A new volume takes its owner from these folders. 1883 is also the user of Mosquitto's image.
RUN groupadd --gid 1883 driftbus \
    && useradd --uid 1883 --gid 1883 --no-create-home --shell /usr/sbin/nologin driftbus \
    && install -d -o 1883 -g 1883 -m 0700 /data /mosquitto/data

COPY pyproject.toml README.md LICENSE /src/
COPY shared /src/shared
COPY edge_agent /src/edge_agent
COPY coordinator /src/coordinator
COPY experiments /src/experiments
RUN pip install --no-cache-dir "/src[postgres]"
WORKDIR /data

# The simulated devices also need the lab, for their samples. Its LightGBM needs libgomp.
FROM base AS demo
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir "/src[lab]"
USER 1883:1883

FROM base AS coordinator
USER 1883:1883
EXPOSE 8750
CMD ["driftbus", "serve"]
