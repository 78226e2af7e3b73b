# What E2B's SDKs assume of a sandbox. `podman build -t e2b-base .` does as well as Docker.
FROM debian:stable-slim
COPY set-up formats.py /tmp/
RUN sh /tmp/set-up && rm /tmp/set-up /tmp/formats.py
