# Its context is the folder of an unpacked release archive. compose.yaml has the commands.
ARG BASE=debian:bookworm-slim
FROM ${BASE}
RUN apt-get update -qq \
    && apt-get install -y -qq --no-install-recommends ca-certificates git libstdc++6 \
    && rm -rf /var/lib/apt/lists/*
COPY bin /usr/local/bin
COPY lib /usr/local/lib
# With a GPU, the node needs the driver's management library, and nothing that computes.
ENV NVIDIA_DRIVER_CAPABILITIES=utility
ENTRYPOINT ["scrutineer"]
CMD ["run", "--config", "/etc/scrutineer/node.toml"]
