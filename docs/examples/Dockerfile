# From the repository's root:
#   docker build -f docs/examples/Dockerfile -t stillme .
#   docker run -p 50051:50051 -v stillme:/data -v "$PWD/conf:/conf:ro" stillme
# conf/stillme.toml needs a [tls] table, since the server listens beyond loopback.
FROM rust:1.95-bookworm AS build
COPY . /source
RUN cargo install --locked --path /source/server --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system stillme && install -d -m 700 -o stillme /data
COPY --from=build /usr/local/bin/stillme /usr/local/bin/
USER stillme
VOLUME /data
EXPOSE 50051
ENTRYPOINT ["stillme"]
CMD ["serve", "--config", "/conf/stillme.toml", "--data-dir", "/data", "--listen", "0.0.0.0:50051"]
