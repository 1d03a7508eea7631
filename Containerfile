# An image that stands in for nova-scheduler's. Mount the scheduler's config at /etc/nova; see docs/nova.md.
FROM docker.io/library/python:3.11-slim AS build
COPY . /source
RUN /source/etc/container/install /opt/scheduler-daemon

FROM docker.io/library/python:3.11-slim
# Health probes look for the process with pgrep.
RUN apt-get update && apt-get install --yes --no-install-recommends procps && rm -r /var/lib/apt/lists/*
COPY --from=build /opt/scheduler-daemon /opt/scheduler-daemon
ENV PATH=/opt/scheduler-daemon/commands:$PATH
# Kolla and the Kubernetes operator give Nova's files to this id.
ARG NOVA_UID=42436
RUN useradd --uid "$NOVA_UID" --user-group --create-home --home-dir /var/lib/nova nova
USER nova
CMD ["nova-scheduler"]
