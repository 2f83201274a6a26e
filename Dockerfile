FROM python:3.11-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/stoker \
    && /opt/stoker/bin/pip install --no-cache-dir --constraint constraints.txt '.[otel,postgresql]'

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --create-home --home-dir /data stoker
COPY --from=build /opt/stoker /opt/stoker
# The ledger, llama.cpp and the models all go under the home folder.
ENV PATH=/opt/stoker/bin:$PATH HOME=/data
USER 10001:10001
# Beside the config, so that `stoker report` in the container finds the server's ledger and keys.
WORKDIR /etc/stoker
VOLUME /data
EXPOSE 4080
HEALTHCHECK --start-period=30s \
    CMD ["python", "-c", "import urllib.request as http; http.urlopen('http://127.0.0.1:4080/ready', timeout=5)"]
ENTRYPOINT ["stoker"]
CMD ["serve", "--config", "/etc/stoker/stoker.yaml"]
