# Any Debian-like image with Python 3.11 or later and its venv module.
ARG BASE_IMAGE=docker.io/library/python:3.11.13-slim-bookworm

FROM ${BASE_IMAGE} AS build
# Optional: the index of torch's CPU builds, which makes the image some gigabytes smaller.
ARG TORCH_INDEX_URL=
# Extras in brackets, such as [ibkr].
ARG EXTRAS=
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/tillerd/bin:$PATH
WORKDIR /source

# Dependencies get layers of their own, so a change to the code rebuilds in seconds.
COPY constraints.txt pyproject.toml ./
COPY deploy/install-torch.sh ./
RUN python3 -m venv /opt/tillerd && ./install-torch.sh pip
RUN touch README.md && pip install -c constraints.txt ".${EXTRAS}"
COPY README.md ./
COPY adapters adapters
COPY service service
COPY strategies strategies
COPY tillerd tillerd
RUN pip install --no-deps --force-reinstall . \
    && python -c "import pathlib, service.cli.demo as demo; \
demo.write_sample_prices(pathlib.Path('/opt/tillerd/share/sp500.csv'))"

FROM ${BASE_IMAGE}
RUN groupadd --gid 10001 tillerd \
    && useradd --uid 10001 --gid tillerd --no-create-home --shell /usr/sbin/nologin tillerd \
    && install -d -o tillerd -g tillerd -m 0700 /var/lib/tillerd
COPY --from=build /opt/tillerd /opt/tillerd
COPY deploy/examples/demo.toml /etc/tillerd/tillerd.toml
# Inside a container only a published port can be reached, and you choose where that binds.
ENV PATH=/opt/tillerd/bin:$PATH \
    XDG_CACHE_HOME=/tmp/cache \
    NUMBA_CACHE_DIR=/var/lib/tillerd/.numba \
    TILLERD_CONFIG=/etc/tillerd/tillerd.toml \
    TILLERD_METRICS__HOST=0.0.0.0
USER 10001:10001
WORKDIR /var/lib/tillerd
VOLUME /var/lib/tillerd
EXPOSE 9810
HEALTHCHECK --interval=30s --timeout=15s --start-period=1m CMD ["tillerd", "health"]
ENTRYPOINT ["tillerd"]
CMD ["run"]
