# Build the image from the repository's root:
#   docker build -f deploy/docker/Dockerfile -t shardkeep:0.1.0 .

FROM debian:12-slim AS build
WORKDIR /src
COPY scripts/install scripts/install
RUN scripts/install dpkg-dev
COPY . .
RUN cmake -S . -B build -G Ninja -DSHARDKEEP_BUILD_TESTS=OFF \
 && ninja -C build -j "$(nproc)" shardkeepd shardkeep_cli \
 && install -D --strip -t /out/bin build/bin/shardkeepd build/bin/shardkeep \
 && deploy/docker/runtime-packages /out/bin/* >/out/packages

FROM debian:12-slim
COPY --from=build /out/packages /usr/share/shardkeep/packages
# curl is installed for the probes that have to run inside the container.
RUN apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get satisfy -qq --no-install-recommends \
      curl "$(cat /usr/share/shardkeep/packages)" \
 && rm -rf /var/lib/apt/lists/*
# Any user may keep a catalog in /var/lib/shardkeep, because the container should run as the same
# user as the ranks.
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin shardkeep \
 && install -d -m 1777 /var/lib/shardkeep
COPY --from=build /out/bin/ /usr/local/bin/

USER 10001:10001
ENV SHARDKEEP_LISTEN=0.0.0.0:7420 \
    SHARDKEEP_HTTP=0.0.0.0:7421 \
    SHARDKEEP_CATALOG=/var/lib/shardkeep/catalog
VOLUME /var/lib/shardkeep
EXPOSE 7420 7421
HEALTHCHECK CMD ["curl", "-fsS", "--noproxy", "*", "http://127.0.0.1:7421/healthz"]
ENTRYPOINT ["shardkeepd"]
