ARG BASE
FROM ${BASE}
COPY source /src
