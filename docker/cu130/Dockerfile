# Written by `vllm-doctor docker`. It needs BuildKit, podman or buildah.
#
# Build arguments, all optional. They show in the image's history, so they take no password:
# give logins with `--secret id=netrc,src=$HOME/.netrc`.
#   CA_CERT                     a company's certificate authority, as PEM text
#   APT_MIRROR                  replaces the scheme and host in apt's sources
#   UV_DEFAULT_INDEX, UV_INDEX  the package index, and further ones
#   UV_PYTHON_INSTALL_MIRROR    for a Python that the base image lacks

ARG BASE_IMAGE=docker.io/library/debian:bookworm-20261104-slim

FROM ${BASE_IMAGE} AS system
# hadolint ignore=DL3002
USER 0
ARG APT_MIRROR
ARG CA_CERT
# Triton and FlashInfer compile as vLLM runs. NCCL finds InfiniBand through libibverbs.
# Debian withdraws a package's earlier versions, so pinning them would break the build.
# hadolint ignore=DL3008
RUN --mount=type=secret,id=netrc set -eu; \
    command -v apt-get >/dev/null || { echo "The base has to be Debian or Ubuntu." >&2; exit 1; }; \
    case "${APT_MIRROR:-}" in *[!A-Za-z0-9:/._~%+-]*) \
        echo "APT_MIRROR takes a plain address, without a login." >&2; exit 1;; \
    esac; \
    if [ -n "${APT_MIRROR:-}" ]; then \
        find /etc/apt \( -name sources.list -o -name debian.sources -o -name ubuntu.sources \) \
            -exec sed -i -E "s|https?://[^/ ]+/|${APT_MIRROR%/}/|" {} +; \
    fi; \
    ours=/usr/local/share/ca-certificates; bundle=/etc/ssl/certs/ca-certificates.crt; \
    mkdir -p "$ours" /etc/ssl/certs; \
    if [ -s "$bundle" ]; then cp "$bundle" "$ours/base-image.crt"; fi; \
    if [ -n "${CA_CERT:-}" ]; then printf '%s\n' "$CA_CERT" >"$ours/build-argument.crt"; fi; \
    find "$ours" -name '*.crt' -exec chmod 644 {} + -exec cat {} + >"$bundle"; \
    apt-get update -o Dir::Etc::netrc=/run/secrets/netrc; \
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        -o Dir::Etc::netrc=/run/secrets/netrc \
        ca-certificates g++ ibverbs-providers libnuma1 numactl python3-dev python3-venv; \
    update-ca-certificates; \
    apt-get clean; \
    rm -rf /var/lib/apt/lists/*
# Any UID may write to the home folder, so that the image runs under any.
RUN useradd --no-log-init --non-unique --uid 2000 --gid 0 --home-dir /home/vllm vllm \
    && install -d -m 1777 /home/vllm /home/vllm/.cache /home/vllm/.cache/huggingface \
    && install -d -o 2000 /opt/cuda /opt/locks /opt/python /opt/venv /opt/vllm-doctor \
    && ln -s /opt/vllm-doctor/bin/vllm-doctor /usr/local/bin/vllm-doctor \
    && if [ ! -e /usr/local/cuda ]; then ln -s /opt/cuda /usr/local/cuda; fi
ENV SSL_CERT_FILE=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt} \
    REQUESTS_CA_BUNDLE=${REQUESTS_CA_BUNDLE:-/etc/ssl/certs/ca-certificates.crt} \
    HOME=/home/vllm \
    UV_PYTHON_INSTALL_DIR=/opt/python
WORKDIR /home/vllm
USER 2000:0

FROM system AS uv
ARG UV_DEFAULT_INDEX
ARG UV_INDEX
ARG UV_PYTHON_INSTALL_MIRROR
COPY --chown=2000 doctor/image/inside/uv.txt /opt/locks/
RUN --mount=type=secret,id=netrc,mode=0444 set -eu; \
    case "${UV_DEFAULT_INDEX:-} ${UV_INDEX:-} ${UV_PYTHON_INSTALL_MIRROR:-}" in *[@?]*) \
        echo "A build argument holds a login. Use --secret id=netrc,src=FILE." >&2; exit 1;; \
    esac; \
    /usr/bin/python3 -m venv /tmp/uv; \
    NETRC=/run/secrets/netrc PIP_INDEX_URL="${UV_DEFAULT_INDEX:-${PIP_INDEX_URL:-}}" \
    PIP_EXTRA_INDEX_URL="${UV_INDEX:-}" \
    /tmp/uv/bin/pip install --no-cache-dir --require-hashes -r /opt/locks/uv.txt

FROM system AS venv
COPY --from=uv /tmp/uv/bin/uv /usr/local/bin/uv
ARG UV_PYTHON_INSTALL_MIRROR
RUN --mount=type=secret,id=netrc,mode=0444 \
    NETRC=/run/secrets/netrc uv venv --no-cache --python 3.11 /opt/venv

FROM venv AS doctor
ARG UV_DEFAULT_INDEX
ARG UV_INDEX
COPY --chown=2000 doctor/image/inside/doctor.txt /opt/locks/
RUN --mount=type=cache,id=vllm-uv,target=/var/cache/uv,uid=2000,gid=0 \
    --mount=type=secret,id=netrc,mode=0444 \
    uv venv --no-cache --python /opt/venv/bin/python /opt/vllm-doctor \
    && NETRC=/run/secrets/netrc uv pip install --require-hashes --no-deps --only-binary :all: \
        --index-strategy unsafe-best-match --cache-dir /var/cache/uv --link-mode copy \
        --compile-bytecode \
        --python /opt/vllm-doctor -r /opt/locks/doctor.txt \
    && ln -sf /usr/local/bin/uv /opt/vllm-doctor/bin/uv
COPY --chown=2000 doctor /tmp/source/doctor
COPY --chown=2000 lockfiles /tmp/source/lockfiles
RUN sh /tmp/source/doctor/image/inside/install-doctor.sh /tmp/source /opt/vllm-doctor

FROM venv AS vllm
ARG UV_DEFAULT_INDEX
ARG UV_INDEX
# All that is large is in this layer, and only the lock and the lines above bear on it.
COPY --chown=2000 --chmod=644 lockfiles/cu130.txt /opt/locks/requirements.txt
RUN --mount=type=cache,id=vllm-uv,target=/var/cache/uv,uid=2000,gid=0 \
    --mount=type=secret,id=netrc,mode=0444 \
    NETRC=/run/secrets/netrc uv pip install --require-hashes --no-deps --only-binary :all: \
        --index-strategy unsafe-best-match --cache-dir /var/cache/uv --link-mode copy \
        --compile-bytecode --python /opt/venv -r /opt/locks/requirements.txt
COPY --from=doctor --chown=2000:0 /opt/vllm-doctor /opt/vllm-doctor

# /usr/local/nvidia is where some Kubernetes clusters mount the driver. USER is for a UID that
# /etc/passwd lacks. NVIDIA_REQUIRE_CUDA is left out: the entrypoint gives a better reason.
ENV VIRTUAL_ENV=/opt/venv \
    PATH=/opt/venv/bin:/opt/cuda/bin:/usr/local/nvidia/bin:${PATH} \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    LIBRARY_PATH=/opt/cuda/lib64/stubs \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    USER=vllm \
    TRITON_CACHE_DIR=/home/vllm/.cache/triton \
    CUDA_CACHE_PATH=/home/vllm/.cache/cuda \
    UV_CONSTRAINT=/opt/locks/constraints.txt \
    PIP_CONSTRAINT=/opt/locks/constraints.txt \
    UV_NO_CACHE=1
# The check resolves every symbol of the binaries, and needs no GPU for that.
RUN python -I /opt/vllm-doctor/inside/constraints.py >/opt/locks/constraints.txt \
    && python -I /opt/vllm-doctor/cuda/toolkit.py /opt/cuda \
    && vllm-doctor check --python /opt/venv --expect-gpus 0 --timeout 120

ARG BASE_IMAGE
LABEL org.opencontainers.image.base.name="${BASE_IMAGE}" \
    org.opencontainers.image.description="target cu130: vLLM 0.34.0, as of 2026-11-17" \
    org.opencontainers.image.title="vLLM" \
    org.opencontainers.image.version="0.34.0" \
    vllm-doctor.cuda="13.0" \
    vllm-doctor.python="3.11" \
    vllm-doctor.target="cu130" \
    vllm-doctor.torch="2.14.0"
EXPOSE 8000
# Downloading and loading a large model takes long.
HEALTHCHECK --interval=30s --timeout=15s --start-period=30m \
    CMD ["/opt/venv/bin/python", "-I", "/opt/vllm-doctor/inside/health.py"]
ENTRYPOINT ["/opt/vllm-doctor/inside/entrypoint.sh"]
CMD []
