# The service: the REST API and the web page. Other commands work too: `docker run IMAGE worker …`.
ARG BASE=python:3.13-slim-bookworm

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY data data
COPY docs docs
COPY resolver resolver
COPY service service
RUN python3 -m venv /opt/cudaplan \
    && /opt/cudaplan/bin/pip install --no-cache-dir --constraint constraints.txt ".[postgres]"

FROM ${BASE}
RUN useradd --uid 10001 --create-home --home-dir /var/lib/cudaplan cudaplan
COPY --from=build /opt/cudaplan /opt/cudaplan
ENV CUDAPLAN_HOME=/var/lib/cudaplan
# GKE mounts the driver and nvidia-smi at /usr/local/nvidia, and sets no path.
ENV PATH="/opt/cudaplan/bin:$PATH:/usr/local/nvidia/bin" LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 10001
WORKDIR /var/lib/cudaplan
EXPOSE 8000
HEALTHCHECK --interval=30s --timeout=5s --start-period=10s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz', timeout=4)"]
ENTRYPOINT ["cudaplan"]
CMD ["serve", "--host", "0.0.0.0"]
